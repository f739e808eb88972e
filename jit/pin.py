"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "05baf5b6eaff5ea73fec9b06d84921ce4155a42b8e0b71c9d274d105743e2f46"
