"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "a3186549c1b0ecb9b0d587baf17878ccea35f983eb225c77fecd5e553aa58c75"
