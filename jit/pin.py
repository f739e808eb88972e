"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0576a32dfeedb9b7662e3f170bdf09ad0bf643785bd83d5efa3e81fbf362c851"
