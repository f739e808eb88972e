"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1e868e083f8001bc32af0631694e3b48670a6703e922e394eae297597d39e38d"
