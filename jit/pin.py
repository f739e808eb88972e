"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "fde8711b6a52f36184d7fbf4c23109cb9faaaa31f460065fb56db4a593ba2ab1"
