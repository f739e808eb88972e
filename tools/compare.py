#!/usr/bin/env python3
"""Compare two result files of tools/bench.py, or two contenders in one, shape by shape.

A speed-up is the old time over the new. With one file, old is the best peer and new is ours; with
two, both are ours.

examples:
  tools/compare.py results.csv --chart speedup.png
  tools/compare.py before.csv after.csv
  tools/compare.py results.csv --old ours_plain --new ours_cp
"""

import argparse
import csv
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmark.comparison import match, read_column, report

_NAMES = {"best": "the best peer", "ours": "flashinfer_like"}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("old_file", type=Path)
    add("new_file", type=Path, nargs="?", help="(default: the same file)")
    add("--old", metavar="NAME", help="a column, less its _us (default: best; ours for two files)")
    add("--new", metavar="NAME", default="ours", help="likewise (default: %(default)s)")
    add("--chart", type=Path, metavar="FILE", help="a .png, .svg or .pdf; needs matplotlib")
    add("--title", help="of the chart")
    return parser.parse_args(argv)


def compare(options: argparse.Namespace) -> None:
    old = read_column(options.old_file, options.old or ("ours" if options.new_file else "best"))
    new = read_column(options.new_file or options.old_file, options.new)
    pairs = match(old, new)
    if not pairs:
        raise ValueError("no shape has a time on both sides")
    if options.new_file:
        sides = f"{options.new_file} ({new.name}) over {options.old_file} ({old.name})"
    else:
        sides = " over ".join(_NAMES.get(column.name, column.name) for column in (new, old))
    devices = sorted(old.devices | new.devices)
    title = ", ".join((f"Speed-up of {sides}", *devices))
    print(title, report(pairs), sep="\n\n")
    if unmatched := len(old.times | new.times) - len(pairs):
        print(f"\nShapes left out for want of a time on one side: {unmatched}")
    if len(devices) > 1:
        print("\nThese times come from different devices.")

    if options.chart:
        try:
            from benchmark.chart import draw
        except ImportError as error:
            raise ValueError(
                f"a chart needs matplotlib: pip install '.[tools]' ({error})"
            ) from None
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        draw(pairs, options.title or title, options.chart)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        compare(parse(argv))
    except (OSError, ValueError, csv.Error) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
