"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1eb0a28f117213363834252e60b5f056087eb50e9e15cc1942fa8edd92e2491d"
