"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d68990d8a71e1ee07f55ad696832e3ae0eca6a82c4dfe8880b71314e196fd90a"
