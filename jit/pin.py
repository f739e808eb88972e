"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "cd8f7e49baa36ef62b9c26bac5c5f54e47fcc6a44c4b09a7efaa85ff8485cffa"
