"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "14426d1e39737536667df59f3bba85c3e3105a8328b0a83666605dcf2e74b156"
