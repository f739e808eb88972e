"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "b41ff1b1f799886b2376682cc53995af327b2b3bc3f92816627eafa827c3fd7f"
