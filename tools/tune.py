#!/usr/bin/env python3
"""`flashinfer-like tune`, on this checkout, whether or not some version is installed."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from flashinfer_like.cli.tune import command


def main(argv: Sequence[str] | None = None) -> int:
    return command.main(sys.argv[1:] if argv is None else argv, "tools/tune.py")


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
