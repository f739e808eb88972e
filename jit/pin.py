"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "e70e419bb7380fa6dde489adb7fbc82f14e9f121b5c3b821d1fff9715e1f7d49"
