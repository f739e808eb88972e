"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""

MANIFEST_SHA256 = "09af77952dc8d56dd2891868672d9ccbaa4d3f15201d7d266839790268ff79ec"
