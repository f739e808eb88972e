"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f3bf896de25223adbd75b99af4f09bdbbec69ec92635600784e3b5aef55c440f"
