"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0ed13226f5041f5678e6bd46fc87beb9d5c8af02caa8bec413801eaac8860768"
