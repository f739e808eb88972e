"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "58886e7deacf8412f931105c054c97d5866d53515aeaf53db4d298fbd4f69a32"
