"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5128d10a56290f13c5c43ff11bd90f993e7dc34444c7beed79ac5e7d6bf24323"
