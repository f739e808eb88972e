"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0d321865f6462348dce8327814e0ce6d3964ae8dcd43b0d24bc8122f3029cacd"
