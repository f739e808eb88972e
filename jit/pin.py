"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "37ecc956c254c4f75656ff40b18ffd052ac74048acff57ad98513b62dba48492"
