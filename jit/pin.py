"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "af0cf30fd7020e79d785e7971acc3b557ce32b9bb3bd6f915f5ef26785127db0"
