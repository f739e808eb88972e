"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "9c6b8c708ea861c04790c8d3dfd3bbff4845d1ed5b05cd1ade4b4c2532e523b2"
