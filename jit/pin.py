"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "48ef05fe275873e3d85e0a4ce555b6dc918ee7b7cbab197a804d5981c328625e"
