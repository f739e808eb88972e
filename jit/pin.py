"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d19ce405a52b3aaf7533818a2876b9110fee3555672f55c9b0d99dd3a073a12a"
