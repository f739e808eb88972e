"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "7f26e62c28922089bf460e7f65a03dcac9f9ea15cfea38d2aff7fb40ab62c83f"
