#!/usr/bin/env python3
"""Generates payload/ and jit/pin.py from tools/specs/ and tools/kernels/."""

import argparse
import signal
import sys
from pathlib import Path

from generator import payload, tree
from generator.spec import SpecError

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(ROOT))  # The specs read this checkout's signatures.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on any drift")
    check = parser.parse_args().check
    try:
        outputs = payload.render(ROOT)
    except SpecError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    differences = tree.drift(ROOT, outputs) if check else tree.update(ROOT, outputs)
    for name, state in differences.items():
        action = "wrote" if name in outputs else "removed"
        print(f"{state if check else action}: {name}")
    if check and differences:
        print("The payload is out of date: run tools/generate_payload.py.", file=sys.stderr)
        return 1
    print(f"The payload is up to date ({len(outputs)} files).")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
