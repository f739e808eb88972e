"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "647b84c1de3c5af53c281f5c393a6a1db1455f27d9e7f4460b31b67a1662f830"
