"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "342b98b4132b9862d5d6a4c0670eec2286c9e48151edbb66e5571ec823c00c8e"
