"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "2e39faef90ac2123d758a5560139ea144b9866966ce9c11cb33370bdeb538df8"
