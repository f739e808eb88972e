"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "9a8e7b93e00d83eecaa63d2a7f019b1ee80a885dae7fdedc6389a0248fa7e26a"
