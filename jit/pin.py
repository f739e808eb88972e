"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "0a20ffd714190a7f4f70d9c30009fa3053b747bb887cbca31fdc5c67198a42e3"
