"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "006e36fa6bc78efbff1f02ba48444df520cc6344bd1672c07cd68f449d5d9422"
