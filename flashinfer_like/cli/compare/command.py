"""Reads both sides, and prints the report for their kind of results."""

import argparse
from pathlib import Path

from flashinfer_like.cli.bench.attention import results as attention_results
from flashinfer_like.cli.compare import attention
from flashinfer_like.cli.compare.gdn import match, read_column, report

_NAMES = {"best": "the best peer", "ours": "flashinfer_like"}


def _sides(options: argparse.Namespace) -> tuple[tuple[Path, str], tuple[Path, str]]:
    """The old side's file and contender, and the new side's."""
    old = options.old or ("ours" if options.new_file else "best")
    return (options.old_file, old), (options.new_file or options.old_file, options.new)


def _title(options: argparse.Namespace, devices: frozenset[str]) -> str:
    sides = (
        f"{path} ({name})" if options.new_file else _NAMES.get(name, name)
        for path, name in reversed(_sides(options))
    )
    return ", ".join((f"Speed-up of {' over '.join(sides)}", *sorted(devices)))


def _warn_of(devices: frozenset[str]) -> None:
    if len(devices) > 1:
        print("\nThese times come from different devices.")


def compare(options: argparse.Namespace) -> None:
    paths = [path for path, _ in _sides(options)]
    others = [path for path in paths if not attention_results.holds_attention(path)]
    if len(others) == 1:
        paths.remove(others[0])
        raise ValueError(f"{paths[0]} holds results of attention, and {others[0]} does not")
    (compare_gdn if others else compare_attention)(options)


def compare_attention(options: argparse.Namespace) -> None:
    if options.chart:
        raise ValueError("--chart draws results of GDN, and these are of attention")
    old, new = (attention_results.read_column(*side) for side in _sides(options))
    devices = old.devices | new.devices
    print(_title(options, devices), attention.report(old, new), sep="\n\n")
    _warn_of(devices)


def compare_gdn(options: argparse.Namespace) -> None:
    old, new = (read_column(*side) for side in _sides(options))
    if _sides(options)[0][1] == "best" and not any(old.times.values()):
        raise ValueError(
            f"no peer was timed in {options.old_file}; name another contender with --old, or give "
            "a second file to compare two runs"
        )
    pairs = match(old, new)
    if not pairs:
        raise ValueError("no shape has a time on both sides")
    devices = old.devices | new.devices
    title = _title(options, devices)
    print(title, report(pairs), sep="\n\n")
    if unmatched := len(old.times | new.times) - len(pairs):
        print(f"\nShapes left out for want of a time on one side: {unmatched}")
    _warn_of(devices)

    if options.chart:
        try:
            from flashinfer_like.cli.compare.chart import draw
        except ImportError as error:
            raise ValueError(
                f"a chart needs matplotlib: pip install matplotlib ({error})"
            ) from None
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        draw(pairs, options.title or title, options.chart)
