"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0f45e1d84874af8fe0ae03180507d292342a2fca698a13fdf11ddd45294420c2"
