"""Runs the searches that a command line asks for, saves their winners and reports them."""

import argparse
import os
import sys
from collections.abc import Sequence

import torch

from flashinfer_like import tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.cli import progress
from flashinfer_like.cli.measuring.shapes import format_lengths
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import GraphTimer, Timer
from flashinfer_like.cli.tune import buckets, operations
from flashinfer_like.cli.tune.operations.steps import Steps
from flashinfer_like.cli.tune.options import parse
from flashinfer_like.cli.tune.search import Finding, Search
from flashinfer_like.cli.tune.trial import WrongResult
from flashinfer_like.dispatch.entries import AnyWinner, TuningKey
from flashinfer_like.jit import BuildError

Findings = dict[TuningKey, Finding | None]


def main(argv: Sequence[str], prog: str) -> int:
    options = parse(argv, prog)
    if not torch.cuda.is_available():
        print("Tuning needs a GPU, and torch sees none. The CPU has no choices.", file=sys.stderr)
        return 1
    return run(options, torch.device("cuda"), GraphTimer(options.repeats))


def run(options: argparse.Namespace, device: torch.device, timer: Timer) -> int:
    card, findings = runtime.describe(device)._replace(winners=None), Findings()
    # Six batches would leave out most counts of sequences, and a step takes no time to tune.
    every_count = list(buckets.middles(options.max_sequences, options.max_sequences))
    try:
        searches = []
        for operation in operations.chosen(options):
            batches = (
                every_count if options.quick and isinstance(operation, Steps) else options.batches
            )
            searches.append(Search(operation, batches, card, device, timer))
        _check_output(options)
        print(f"{card.card}, {card.processors} SMs, {options.dtype}", end="\n\n", flush=True)
        for search in searches:
            _sweep(search, findings)
        _save(options, findings)
    except KeyboardInterrupt:
        if findings:
            _save(options, findings)
        return 130
    except BrokenPipeError:
        raise
    except (OSError, ValueError, BuildError, WrongResult, torch.OutOfMemoryError) as error:
        print(f"Nothing was saved: {error}", file=sys.stderr)
        return 1
    return 0


def _sweep(search: Search, findings: Findings) -> None:
    def label(key: TuningKey) -> str:
        return f"{search.operation}: {format_lengths(search.buckets[key][0])}"

    for key in progress.counted(search.buckets, label):
        findings[key] = search.tune(key)
    rows = [_row(key, found) for key in search.buckets if (found := findings[key])]
    outcome = f"{len(rows)} of {len(search.buckets)} buckets have a winner"
    print(f"{search.operation}: {outcome if search.buckets else 'there is nothing to choose'}")
    if rows:
        print(table([list(rows[0]), *(list(row.values()) for row in rows)]))
    print(flush=True)


def _row(key: TuningKey, finding: Finding) -> dict[str, str]:
    _, bucket, choice = tuning_file.named(key, finding.winner)
    return (
        {name: f"<={end}" for name, end in bucket.items()}
        | {name: ("no", "yes")[x] if isinstance(x, bool) else str(x) for name, x in choice.items()}
        | {"gain": f"{finding.speedup:.2f}x", "least": f"{min(finding.speedups):.2f}x"}
    )


def _saved_winners(options: argparse.Namespace) -> dict[TuningKey, AnyWinner]:
    if options.fresh or not options.output.exists():
        return {}
    try:
        return tuning_file.read(options.output)
    except ValueError as error:
        raise ValueError(f"{error}; --fresh replaces it") from None


def _check_output(options: argparse.Namespace) -> None:
    """Fail now rather than after minutes of measuring."""
    path = options.output
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    _saved_winners(options)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{path.parent} is not writable; name another file with --output")


def _save(options: argparse.Namespace, findings: Findings) -> None:
    # Read only now: a run on another card may have added to the file meanwhile.
    kept = {key: winner for key, winner in _saved_winners(options).items() if key not in findings}
    won = {key: finding.winner for key, finding in findings.items() if finding}
    tuning_file.write(options.output, kept | won)
    print(f"The default was beaten in {len(won)} of {len(findings)} buckets.")
    print(f"Saved {options.output}, keeping {len(kept)} earlier entries.")
    if options.output != tuning_file.location():
        print(f"To use it, set FLASHINFER_LIKE_TUNING_FILE={options.output.resolve()}")
