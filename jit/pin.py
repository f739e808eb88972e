"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "6bc387351afa675810b40d8bb2ad48c43bfb947650c83ac29438f0e322eee21e"
