"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "3a40f271bb6f6135b241b232c3dca4453bee23baa719865fa4807457c953722b"
