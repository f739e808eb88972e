"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "3c7caf20d34e0e68e37ca6070e0a5421341563007b773d90d56593f81d4d72a9"
