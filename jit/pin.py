"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f934e534b93214f9422e937273a02c0ec3996731cff43410719795e658162e1f"
