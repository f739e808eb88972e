"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d77e2cc0d478a791471bee31cc9d8173e8e2d1718f4e87beb285c1fbe7bc112e"
