"""Find the fastest way to spread a prefill over this GPU, and save it for dispatch to read.

Batches are grouped in buckets, by powers of two of their tokens, sequences and longest length. A
bucket gets an entry only if a choice beats the default across it. See docs/tuning.md.

examples:
  tools/tune.py --heads 16/32 --quick
  tools/tune.py --heads 4/16 --fused --max-tokens 16384 --max-sequences 256
  tools/tune.py --heads 2/8 16/64 --lengths 8192 7000+37x32 --output tuning.json
  tools/tune.py --rule kda --heads 8 --head-size 128 64/128 --quick

The exit status is 1 if a candidate's result is wrong or the file cannot be written.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from flashinfer_like import tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.cli import progress
from flashinfer_like.cli.measuring.shapes import (
    format_lengths,
    parse_head_sizes,
    parse_heads,
    parse_lengths,
)
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import GraphTimer
from flashinfer_like.cli.tune import buckets
from flashinfer_like.cli.tune.rules import RULES
from flashinfer_like.cli.tune.search import DTYPES, Finding, Geometry, Search
from flashinfer_like.cli.tune.trial import Timer, WrongResult
from flashinfer_like.dispatch.types import AnyWinner, TuningKey

_QUICK = ("512", "2048", "8192", "4096x2", "7000+37x32", "200x40")
_KEY_COLUMNS = ("heads", "size", "tokens", "sequences", "longest")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--heads", nargs="+", required=True, help="key/value heads on one GPU, such as 16/32 or 8")
    add("--rule", choices=RULES, default="gdn", help="which delta rule (default: %(default)s)")
    add("--head-size", nargs="+", default=["128"], metavar="K/V", help="such as 128 or 64/128")
    add("--dtype", choices=DTYPES, default="bf16", help="of q, k and v (default: %(default)s)")
    add("--fused", action="store_true", help="time with raw gates, the L2 norm and slots")
    for flag, default, meaning in (
        ("--max-tokens", 16384, "the most tokens in a call"),
        ("--max-sequences", 64, "the most sequences in a call"),
        ("--repeats", 9, "timings of each candidate"),
    ):
        add(flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--lengths", nargs="+", help="only the buckets of these batches, such as 7000+37x32")
    only("--quick", action="store_const", dest="lengths", const=_QUICK, help="only six buckets")
    add("--output", type=Path, default=tuning_file.location(), help="(default: %(default)s)")
    add("--fresh", action="store_true", help="drop what the file holds, instead of adding to it")
    options = parser.parse_args(argv)
    if min(options.max_tokens, options.max_sequences, options.repeats) < 1:
        parser.error("--max-tokens, --max-sequences and --repeats must be at least 1")
    try:
        options.heads = [parse_heads(f"{x}/{x}" if x.isdecimal() else x) for x in options.heads]
        options.head_size = [parse_head_sizes(text) for text in options.head_size]
        options.batches = [parse_lengths(text) for text in options.lengths or ()] or list(
            buckets.middles(options.max_tokens, options.max_sequences)
        )
    except ValueError as error:
        parser.error(str(error))
    return options


def saved_winners(options: argparse.Namespace) -> dict[TuningKey, AnyWinner]:
    if options.fresh or not options.output.exists():
        return {}
    try:
        return tuning_file.read(options.output)
    except ValueError as error:
        raise ValueError(f"{error}; --fresh replaces it") from None


def check_output(options: argparse.Namespace) -> None:
    """Fail now rather than after minutes of measuring."""
    path = options.output
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    saved_winners(options)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{path.parent} is not writable; name another file with --output")


def sweep(search: Search, label: str, findings: dict[TuningKey, Finding | None]) -> None:
    for key in progress.counted(search.buckets, lambda _: label):
        try:
            findings[key] = search.tune(key)
        except WrongResult as error:
            lengths = format_lengths(search.buckets[key][0])
            raise WrongResult(f"at {label}, in the bucket of {lengths}, {error}") from None


def save(options: argparse.Namespace, findings: dict[TuningKey, Finding | None]) -> None:
    # Read only now: a run on another card may have added to the file meanwhile.
    kept = {key: winner for key, winner in saved_winners(options).items() if key not in findings}
    won = {key: finding for key, finding in findings.items() if finding}
    tuning_file.write(options.output, kept | {key: found.winner for key, found in won.items()})
    if won:
        columns = (*_KEY_COLUMNS, *RULES[options.rule].columns, "gain", "least")
        print(table([columns, *(_row(key, finding) for key, finding in won.items())]), end="\n\n")
    print(f"The default was beaten in {len(won)} of {len(findings)} buckets.")
    print(f"Saved {options.output}, keeping {len(kept)} earlier entries.")
    if options.output != tuning_file.location():
        print(f"To use it, set FLASHINFER_LIKE_TUNING_FILE={options.output.resolve()}")


def _row(key: TuningKey, finding: Finding) -> tuple[str, ...]:
    geometry = f"{key.k_heads}/{key.v_heads}", f"{key.key_dim}/{key.value_dim}"
    bucket = (f"<={end}" for end in (key.tokens, key.sequences, key.longest))
    choice = (("no", "yes")[x] if isinstance(x, bool) else str(x) for x in finding.winner)
    gains = (f"{gain:.2f}x" for gain in (finding.speedup, min(finding.speedups)))
    return (*geometry, *bucket, *choice, *gains)


def run(options: argparse.Namespace, device: torch.device, timer: Timer) -> int:
    card = runtime.describe(device)._replace(winners=None)
    geometries = [
        Geometry(card, k, v, options.dtype, sizes, options.rule)
        for k, v in options.heads
        for sizes in options.head_size
    ]
    findings: dict[TuningKey, Finding | None] = {}
    try:
        for geometry in geometries:
            geometry.candidates(max(options.batches, key=sum))  # Refuses what cannot run.
        check_output(options)
        print(f"{card.card}, {card.processors} SMs, {options.dtype}", end="\n\n", flush=True)
        for geometry in geometries:
            search = Search(geometry, options.batches, device, timer, options.fused)
            sweep(search, str(geometry), findings)
        save(options, findings)
    except KeyboardInterrupt:
        if findings:
            save(options, findings)
        return 130
    except (OSError, ValueError, WrongResult, torch.OutOfMemoryError) as error:
        print(f"Nothing was saved: {error}", file=sys.stderr)
        return 1
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    if not torch.cuda.is_available():
        print("Tuning needs a GPU, and torch sees none. The CPU has no choices.", file=sys.stderr)
        return 1
    return run(options, torch.device("cuda"), GraphTimer(options.repeats))
