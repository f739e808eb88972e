"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "120e6032a2537ae89d91b1437ddf1b4da24d422b9fe9c3caf0c85957e6fc21f1"
