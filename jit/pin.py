"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1f406fcdc7e3ada0efd83f350f3b407f3b791b4f792e3eb790d48bfe6c0cded8"
