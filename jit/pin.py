"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "631736245273f30d7dfe594bbae25f7c2ba5f945eabcaf1c567f4e13bd7d9387"
