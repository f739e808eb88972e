"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "6ee25ca2ac2feb63e1a9b0130f9dc8f0b33b48d96abcb0af93a4aeabcfdc71f1"
