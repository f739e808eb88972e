"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "97d00899e155b6d6459d7e80fb0ec13c5943a6f091fb49b5e2dcde6cc2ad3c6a"
