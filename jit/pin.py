"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "4def90387f25d2f0bfbdb9f6abbf305906297c218979c71833537efc841d8c46"
