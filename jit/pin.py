"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "8c318b92a030fad23f447bbadbe0fe769cdc9b6e093a7a436121669df7fef147"
