"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5b3b969ca3f7568690908dae2644b8b4eabc3bb8460b243d5fe3cd7a42fd6f49"
