"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "26153b308afc4141fbca45f94b0cb1f818ee5102d66ae560e3ab8a17dfe2e2ce"
