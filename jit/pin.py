"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d3602a27479a8380787037be183acbd4e8d8cb76a8a797abf6829e0b7de88cf6"
