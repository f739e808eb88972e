"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "76ae2e1906be22d38d860d9cad57b8defe912b6a37ab49e574b4043c5c5b8154"
