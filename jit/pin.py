"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "33bfcb9934f25953d42c42ccf022252bfa8cd95c034ae73ab6d7707180d5b348"
