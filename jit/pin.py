"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f0d4ec50cda846f968d85fc9c767262c46541b62f4361001ae1318d05f88bfec"
