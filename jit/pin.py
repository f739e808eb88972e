"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "89ad130ac6ebf864bb42d6f9f1a58ac401e564a8929bd5c80d9e6c4dc0faeb8f"
