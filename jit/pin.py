"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "f69bd79680a06e585295f64a3d788eef1c85d012d23d8602907228c698534fb1"
