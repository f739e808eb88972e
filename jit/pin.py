"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "1a52597324630254ce3e839cc5e0fac3ee7d0d55b5b92fd3ab496fa5b198d2bd"
