"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "361e0b0bdef43a85ed674bddb062ddfb3951e6f20f9fb53e21774f424197d345"
