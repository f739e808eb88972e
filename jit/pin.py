"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "34f0c1dcab94e45368953cce3a9cf820eafa464d4303cd20449cb3b3c9f4111c"
