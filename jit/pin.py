"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "7d15c036f8ced78ce3caed94994725375b31aec7c53c64fab1e67135b6d6b1cb"
