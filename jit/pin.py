"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "57b5fa5a264f32fc63eb8ddc74e315debe589ed64ab8476fb07dde297a7305c0"
