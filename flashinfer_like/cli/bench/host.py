"""The host mode: what a call costs the host once it is warm."""

import argparse
from collections.abc import Sequence

from flashinfer_like.cli.bench.contenders import Contender, Failures
from flashinfer_like.cli.bench.options import (
    choose_call_shapes,
    choose_contenders,
    load_contenders,
    pass_over,
)
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import cell, table
from flashinfer_like.cli.measuring.timing import OnError, WallTimer, reported

# Few enough that a peer with a dozen launches per call does not fill the launch queue.
_CALLS_PER_BATCH = 40


def host_times(
    contenders: Sequence[Contender], shape: Shape, inputs: Inputs, repeats: int, on_error: OnError
) -> dict[str, float]:
    """Microseconds until a call returns, with no wait for the GPU."""
    calls = {}
    for contender in contenders:
        with reported(contender.name, on_error):
            calls[contender.name] = contender.bind(inputs.arguments(shape, fused=contender.fused))
    return WallTimer(inputs.device, repeats, _CALLS_PER_BATCH).measure(calls, on_error)


def resolve(options: argparse.Namespace) -> None:
    pass_over(options, "gates")
    choose_call_shapes(options)
    choose_contenders(options, ["auto", "plain", "cp", "fused", "prepared"])


def run(options: argparse.Namespace, failures: Failures) -> bool:
    contenders = load_contenders(options, failures)
    inputs = Inputs(options.shapes, options.device)
    names = [contender.name for contender in contenders]
    rows = [("host microseconds", *names)]
    for shape in options.shapes:
        times = host_times(contenders, shape, inputs, options.repeats, failures)
        rows.append((str(shape), *(cell(times.get(name), ".1f", "-") for name in names)))
    print(table(rows))
    return not failures.of_ours
