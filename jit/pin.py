"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "af6f848047db109ed8a0e31f955b0274f9ea1d552a683e6b187bb49b420d5af3"
