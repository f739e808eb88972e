"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1d60c6cf0ef99f4ead6e1d48a207f67aea738d11e0675787dcd2986d2249d3c9"
