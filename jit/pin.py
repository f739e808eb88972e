"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "b6eec235e0bbcc5dc980fcdd8a8b073aa20dcb51921e2155776995b294171e8d"
