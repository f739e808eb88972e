"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "a41a089beb8a888c194957ae3f3d1187bf4b7b8ae5a34e6d1d91a4ca59df4a9c"
