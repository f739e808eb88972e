"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "279754229ab742833389afd4450f2c5cccfc57b9d1cb03dd9026366a86b05f08"
