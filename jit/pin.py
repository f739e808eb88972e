"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5b8b7bbc9ad02dd82e62fe91dddbfe3fa0e3ae9bd665b4a2190e0ddc54cc954f"
