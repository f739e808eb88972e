"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1b6cf09790e6b36d1bdaab92006a20a56ce8a8208f52dea4a3f941ebe757f2d0"
