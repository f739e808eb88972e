"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "30d94698f0e660e85c848f6195684922c9832b4fa76b66504429a1afd8e56134"
