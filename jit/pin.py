"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "47775e43f7d1c8077ae295ff5d2bdd394518b22146c0b28c5e7403f8f2fe1104"
