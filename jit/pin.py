"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "28c0caea65d463641e50b01cec8bc5a9660a4289293f0bfc8a7917dd6549b226"
