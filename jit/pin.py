"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "ba2dc9b67e2794610bdb504d568c291932a77f97dbec723c3402d107643b3708"
