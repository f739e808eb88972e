"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "98c6c72a5c35fe32b974ef193772b51b9b34d67a73c5d8300229cbc03ee572a7"
