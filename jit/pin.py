"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "edc30fea88d227d585d283b60f97fa9fffb2a784d83487ede78d52a6d57f8f71"
