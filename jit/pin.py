"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "8f771e17dcb797ffe30ffe693d43a4b6dd8f3d28cf3191a3be3938a14814fa99"
