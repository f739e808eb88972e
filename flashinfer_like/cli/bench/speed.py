"""The speed mode: GDN's prefill beside its peers, shape by shape."""

import argparse
import itertools
import os
import sys

from flashinfer_like.cli import progress
from flashinfer_like.cli.bench import packages, peers
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.options import (
    GPU_SETS,
    choose_contenders,
    choose_shapes,
    load_contenders,
)
from flashinfer_like.cli.bench.results import Baseline, ResultWriter
from flashinfer_like.cli.bench.summary import disagreements, list_times, summarise
from flashinfer_like.cli.bench.sweep import Sweep
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.timing import device_name, timer_for

# A longer run that goes to a file prints its summary alone.
_LISTED_RESULTS = 20


def resolve(options: argparse.Namespace) -> None:
    if options.on_gpu and not (options.set or options.lengths):
        options.set = GPU_SETS
    choose_shapes(options, ["2048"])
    options.alone = options.peers is None and not peers.installed(options.device)
    choose_contenders(options)
    if options.baseline:
        options.baseline = Baseline(options.baseline)
    if options.csv:
        options.csv.parent.mkdir(parents=True, exist_ok=True)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    if options.alone and not options.baseline:
        remedy = packages.remedy(*(peers.PEERS[x][0] for x in peers.made_for(options.device)))
        print(f"No peer is installed, so only ours is timed. For peers: {remedy}", file=sys.stderr)
    contenders = load_contenders(options, failures)
    device, timer = options.device, timer_for(options.device, options.repeats)
    sweep = Sweep(contenders, Inputs(options.shapes, device), timer, options.baseline, failures)
    names = [contender.name for contender in contenders] + ["baseline"] * bool(options.baseline)
    work = list(itertools.product(options.gates, options.shapes))
    results = []
    with open(options.csv or os.devnull, "w", newline="") as file:
        writer = ResultWriter(file, names, device_name(device))
        for gates, shape in progress.counted(work, lambda item: f"{item[1]} {item[0]}"):
            try:
                results.append(sweep.measure(shape, gates))
            except RuntimeError as error:  # such as a fault that leaves the GPU unusable
                raise RuntimeError(f"stopped at {shape}, gates {gates}") from error
            writer.write(results[-1])

    if options.csv is None or len(results) <= _LISTED_RESULTS:
        print(list_times(results, names), end="\n\n")
    print(summarise(results))
    disputed = disagreements(results)
    if disputed:
        print(f"\n{len(disputed)} outputs DISAGREE with the first contender's:")
        print(*disputed[:_LISTED_RESULTS], sep="\n")
    return not (disputed or failures.of_ours)
