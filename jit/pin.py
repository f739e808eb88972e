"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "7e1a4700096ab5b3bf9b068ef646fb54854f59d62b5d41c739f929783f3863ed"
