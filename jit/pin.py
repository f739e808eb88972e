"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "86546b1b337482f50c974c329f8861456388ed83f12ef3a08b2f916f8b8f3440"
