"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "d10580318c507a3583d3b04c96c80bd46fe04b8d6c59ef87c3243db6c73749d3"
