"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "97c7e85f5e915b188db4ece48febe885c177826bbfc1c975bf0115998845df20"
