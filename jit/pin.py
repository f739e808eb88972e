"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "26d8363331efd529efb9e10c230f6a36083631e3e01eea58bd0483f2d5d8cce9"
