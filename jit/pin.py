"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "2af7126f0b218fb69e20f0a2707c98475785b056a7123de9610e302e13aa0399"
