"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "a28e7d80f5c7b47fa657e665345b55a11f608c9f73397303b8631b31ca9d657b"
