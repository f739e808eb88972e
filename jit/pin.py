"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "3c013fcb33d566dea7fe55f3095d9d1dee5596b705f042e049f4752ccdb52dc5"
