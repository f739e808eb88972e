"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "2488d4d7f872204365e46190db9837808edc0b54571023a8bbd20c0906a704a3"
