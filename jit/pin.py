"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "4a1a78fbff6fcf31c62b124c54ee3ffb72876fa4f07ae4787d499625f3184c14"
