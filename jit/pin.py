"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "613cfc691f32c8d697506265a4d3d4b262c0b3d1bd7e373ce0d7e83ff6949638"
