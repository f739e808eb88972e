"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "40f03002b54eff2824aa849101abe9be470d9d0b12e6ad6fdbacd04ece28f0df"
