"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0b641b87907b1b72d5d3c956c30cf79b848b9b0adef5c79b2ce574f5a406b763"
