"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f4312591ade26191e5d6e146cb73bb32e0e68e44d9f59a38c6b09a79107615d7"
