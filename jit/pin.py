"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "298bdbf8a8b0b0a47f6444621d53e3c920667e204b809c7fab2c18c52cfc176c"
