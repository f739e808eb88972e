"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "8c618e88735b65d1861cef147e3be8ec55cbe3acc28cbd09ffcbd11b26b30da1"
