"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "474f646dde9bab9be1c0d80c1460dc4f49a97f9a3eed902f9a505f247d63a2b5"
