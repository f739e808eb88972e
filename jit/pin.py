"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "8a05b0383ec9694f913fb3b4b34483c1b6e7d608d3246f5f1dc2308a18ea0b72"
