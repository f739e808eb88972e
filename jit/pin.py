"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f1fad6ce84be79354149940f8931291eee04b9b761201b9d95eac27dca91f498"
