#!/usr/bin/env python3
"""`flashinfer-like tune`, on this checkout, whether or not some version is installed."""

import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from flashinfer_like.cli.tune.command import main

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
