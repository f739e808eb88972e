"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "b02b8895b75e3de77be49e67e5112a4334cefe4178f2fe12e68b0af2a9ee031e"
