"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "dc80ac733278c195f13b12f32d1264a944421de2c45b00917b2883937b0634dd"
