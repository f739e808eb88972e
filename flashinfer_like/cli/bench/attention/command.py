"""Measure varlen_attention beside FlashAttention-4 (fa4) and torch's kernels, causal and not.

The default shapes on a GPU are 4 x 8192 at 4/16 heads of 128 and at 16/16 of 64, 8192 at 2/16 of
256, and a ragged batch. Only fa4 and flex take a ragged batch or a window. `ours` is the default
call, and `ours_quick` has deterministic=False. Errors are relative L2 distances from float64.

With --queries, GB/s is the rate at which K and V are read. "of copy" compares that with the bytes
read and written by a large copy, and "of equal copy" with a copy that moves as many bytes in all.

examples:
  %(prog)s --backward --csv backward.csv
  %(prog)s --pages 16 256
  %(prog)s --queries 16 --lengths 65536 --pages 16 --masks causal
  %(prog)s --head-size 192/128 --window 1024 --masks causal

The exit status is 1 if our call fails or any contender's error is above 3e-2.
"""

import argparse
import functools
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.bench.attention import backward, cache, forward, report
from flashinfer_like.cli.bench.attention.cases import CASES, DTYPES, MASKS, Case
from flashinfer_like.cli.bench.attention.contenders import FA4, OURS, PEERS
from flashinfer_like.cli.bench.attention.results import Writer
from flashinfer_like.cli.bench.attention.trial import Row, Trial
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.shapes import cross, parse_head_sizes
from flashinfer_like.cli.measuring.timing import copy_rate, device_name, timer_for


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backward", action="store_true", help="time the backward pass alone")
    add("--pages", nargs="+", type=int, metavar="SIZE", help="also read keys from shuffled pages")
    add("--queries", type=int, help="only so many at the end of each sequence")
    add("--window", type=int, default=-1, metavar="LEFT", help="keys seen before a query's own")
    add("--heads", nargs="+", metavar="KV/QUERY", help="default: 4/16")
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", nargs="+", metavar="K/V", help="such as 64 or 192/128; default: 128")
    add("--masks", nargs="+", choices=MASKS, default=list(MASKS), help="default: both")
    add("--dtype", choices=DTYPES, default="bf16")
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        help="default: fa4 where installed, cudnn, and flex for the forward pass; with --queries "
        "only fa4, and with --pages alone none; on the CPU, flash",
    )
    add("--no-errors", action="store_true", help="skip the float64 reference")
    add("--csv", type=Path, help="write each shape's figures here, for the compare command")


def _check(options: argparse.Namespace) -> None:
    if options.queries is not None and options.queries < 1:
        raise ValueError("--queries must be at least 1")
    if options.window < -1:
        raise ValueError("--window must be at least 0, or -1 for no window")
    if any(size < 1 or size % 16 for size in options.pages or ()):
        raise ValueError("--pages must be positive multiples of 16")
    if options.backward and (options.pages or options.queries):
        raise ValueError("--pages and --queries measure the forward pass, so leave out --backward")
    if options.backward and "flex" in (options.peers or ()):
        raise ValueError("flex is a peer of the forward pass only")
    if (options.pages or options.queries) and set(options.peers or ()) - set(cache.PEERS):
        raise ValueError(f"with --pages or --queries, the only peer is {', '.join(cache.PEERS)}")


def _default_peers(options: argparse.Namespace, on_gpu: bool) -> list[str]:
    fa4 = ["fa4"] if on_gpu and packages.installed(FA4) else []
    if options.pages or options.queries:
        return fa4 if options.queries else []
    if not on_gpu:
        return ["flash"]
    return [*fa4, "cudnn"] if options.backward else [*fa4, "cudnn", "flex"]


def _cases(options: argparse.Namespace, on_gpu: bool) -> list[Case]:
    cases = CASES
    if options.heads or options.lengths or options.head_size or not on_gpu:
        lengths = options.lengths or ["8192" if on_gpu else "2048"]
        sizes = [parse_head_sizes(text) for text in options.head_size or ["128"]]
        cases = [
            Case(x, *pair) for x in cross(options.heads or ["4/16"], lengths) for pair in sizes
        ]
    return [replace(x, window=options.window, queries=options.queries) for x in cases]


def resolve(options: argparse.Namespace) -> None:
    _check(options)
    options.cases = _cases(options, options.on_gpu)
    if options.csv:
        options.csv.parent.mkdir(parents=True, exist_ok=True)
        options.csv.open("a").close()
    if options.peers is None:
        options.peers = _default_peers(options, options.on_gpu)


def _measurement(options: argparse.Namespace) -> Callable[[Trial, Case, str], list[Row]]:
    if options.pages or options.queries:
        return functools.partial(cache.measure, options.pages or [])
    return backward.measure if options.backward else forward.measure


def run(options: argparse.Namespace, failures: Failures) -> bool:
    device, timer = options.device, timer_for(options.device, options.repeats)
    ours = OURS if options.backward or options.queries else OURS[:1]
    names = [*ours, *dict.fromkeys(options.peers)]
    trial = Trial(names, device, options.dtype, timer, failures, not options.no_errors)
    rate = copy_rate(timer, device) if options.queries else None
    copying = f", copying at {rate / 1e3:.0f} GB/s" if rate else ""
    print(device_name(device) + copying, end="\n\n", flush=True)
    rows, measure = [], _measurement(options)
    with open(options.csv or os.devnull, "w", newline="", encoding="utf-8") as file:
        writer = Writer(file, names, options.dtype, device_name(device))
        for case, mask in dict.fromkeys(itertools.product(options.cases, options.masks)):
            for row in measure(trial, case, mask):
                print(report.describe(row, rate), end="\n\n", flush=True)
                writer.write(row)
                rows.append(row)
    print(report.summarise(rows, names))
    ran = all(name in row.times for row in rows for name in ours)
    errors = (error for row in rows for found in row.errors.values() for error in found)
    return ran and all(error <= AGREEMENT for error in errors)
