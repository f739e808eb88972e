"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "bd2f3d4698963c2865c2df155d527fb34c18ad5c89574baf962e64c0b264df3e"
