"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "02046b7ef6bc08aa80863a9ce6fc7a20934aebc169b55126656b41688f404b35"
