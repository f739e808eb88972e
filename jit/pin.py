"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "45bc94795725a01d6d1eabd8c8ce56a04666500538cd0a4ee9a9ab6b0d8c54b7"
