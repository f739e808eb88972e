"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d730a342e6867ab273b5f7b4e33303af93a3f2ab1df8b165fe2ac670df4e87f3"
