"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "5ee960215754e77643268049ef790d46e78698df15ad6fad2f7d9dab531a67b9"
