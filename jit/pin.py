"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1add8d6d3d6bcb8468b068896fcaebd7be2c424caa78a74151f05fab34034c64"
