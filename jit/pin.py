"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "c4b63c82b122b89dbb9e5254e17ce98c9d584f2198bf39c1368c98ef15adf630"
