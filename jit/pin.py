"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5b94e6642450d094ae39f5949c17e2bd5f030c9152917591c41df96eace19b96"
