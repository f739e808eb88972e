"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "258386b73259b93c4f3ab64796da8f040ec8c03b91810223bce1df57313677cd"
