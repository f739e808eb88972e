"""The `verify` command."""

import argparse

from flashinfer_like.jit import manifest

HELP = "Check the pin, the manifest and every file of the payload."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "This detects drift and corruption. It is not a signature."


def run(_: argparse.Namespace) -> int:
    payload = manifest.verify()
    print(f"The payload in {manifest.PAYLOAD_DIR} is intact: {len(payload.files)} files.")
    for name, record in payload.modules.items():
        print(f"  {name}: {', '.join(record['variants'])} for {', '.join(record['archs'])}")
    return 0
