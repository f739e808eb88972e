"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "966b43a6f84c4c2ce2a7d4144fe15ec2ad5cbf01ec7cc6e5e5c8ff3647e650bd"
