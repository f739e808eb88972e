"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0380d699dffdf6aed7ff936d699c97c99a3df7ba8cd82e4646d7c620690623f6"
