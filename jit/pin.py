"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "85148c9fe40ac772d68fa9f1ce07dfa74f90e7a7b1fda9870ce61d77ab55bb02"
