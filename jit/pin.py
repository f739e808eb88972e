"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5d29302a018f9e0f6b9d696f988e98be5248cac094b1cdaf539a4a9e82fd8ccf"
