"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "45d16eaab6eccea22b8cdc48de9e33eebec69c8467502841c0b11695bcf87777"
