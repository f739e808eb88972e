"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "22689c9c192f0fde5988f408024714b7f2739db3bea4eaed1df7017979760298"
