#!/usr/bin/env python3
"""`flashinfer-like compare`, on this checkout, whether or not some version is installed."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from flashinfer_like.cli.compare import HELP, configure
from flashinfer_like.cli.compare.command import compare


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tools/compare.py", description=HELP)
    configure(parser)
    try:
        compare(parser.parse_args(argv))
    except (OSError, ValueError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
