"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "a5153ef0c0a378130303afd56d6809dcaf5722211ec966cb24d867a77c9507bf"
