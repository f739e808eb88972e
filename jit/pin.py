"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "3d93a087d8d464243ea125a85bb92a1138475585dc9af75d6c818e4b1758bfeb"
