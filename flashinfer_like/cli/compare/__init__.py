"""The `compare` command."""

import argparse
import sys
from pathlib import Path

HELP = "Compare two result files of `bench --csv`, or two contenders in one, shape by shape."
_EPILOG = """\
A speed-up is the old time over the new. With one file, old is the best peer and new is ours; with
two, both are ours. Files of `bench attention --csv`, of the forward or of the backward pass, are
listed in TFLOP/s.

examples:
  %(prog)s results.csv --chart speedup.png
  %(prog)s before.csv after.csv
  %(prog)s results.csv --old ours_plain --new ours_cp
  %(prog)s backward.csv --old fa4 --new ours_quick
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("old_file", type=Path)
    add("new_file", type=Path, nargs="?", help="(default: the same file)")
    add("--old", metavar="NAME", help="a column, less its _us (default: best; ours for two files)")
    add("--new", metavar="NAME", default="ours", help="likewise (default: %(default)s)")
    add("--chart", type=Path, metavar="FILE", help="a .png, .svg or .pdf; needs matplotlib")
    add("--title", help="of the chart")


def run(options: argparse.Namespace) -> int:
    # Imported late, so that the other commands do not wait for torch.
    from flashinfer_like.cli.compare.command import compare

    try:
        compare(options)
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
