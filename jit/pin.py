"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "cd43a2815cac74cb34e086653ebcd320c29a502f533a6f4290a20f7086812b6e"
