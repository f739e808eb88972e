"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0d3df4e5d0e947861761985d24ba0e898f873826856f588e24420e12ae947096"
