"""The decode mode: a token or a few for each sequence, on a pool, beside FlashInfer."""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from flashinfer_like import gated_delta_rule_decode_pretranspose, gated_delta_rule_mtp
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.options import (
    choose_peers,
    choose_shapes,
    refuse_routes_and_gates,
    require_equal_lengths,
)
from flashinfer_like.cli.bench.summary import AGREEMENT, largest_difference
from flashinfer_like.cli.measuring.inputs import STATE_DTYPES, Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import OnError, Timer, reported, timer_for

Step = Callable[..., Any]
# Puts the arguments in a contender's form, ahead of the timing. The call returns output and pool.
Binder = Callable[[Arguments], Callable[[], Any]]

BATCHES = [f"{tokens}x{sequences}" for tokens in (1, 4) for sequences in (1, 16, 64, 256)]
PEERS = ["flashinfer"]
_BUFFER = "intermediate_states_buffer"


def as_given(step: Step) -> Binder:
    return lambda given: functools.partial(step, **given)


def contenders(peers: Iterable[str], on_error: OnError) -> dict[str, Step]:
    steps: dict[str, Step] = {"ours": gated_delta_rule_decode_pretranspose}
    for peer in peers:
        with reported(peer, on_error):
            module = importlib.import_module(f"{peer}.gdn_decode")
            steps[peer] = module.gated_delta_rule_decode_pretranspose
    return steps


def arguments(inputs: Inputs, shape: Shape, state_dtype: torch.dtype) -> Arguments:
    """Keywords for a step, with a pool and an output of their own.

    Several tokens are drafts: each one's state is kept, and the pool stays as it is.
    """
    step, size = inputs.arguments(shape, fused=True), (len(shape.lengths), shape.lengths[0])
    per_token = {"q": "q", "k": "k", "v": "v", "a": "g", "b": "beta"}
    pool = step["initial_state"].to(state_dtype, copy=True)
    given = {name: step[theirs].unflatten(0, size) for name, theirs in per_token.items()} | {
        "state": None,
        "A_log": step["A_log"],
        "dt_bias": step["dt_bias"],
        "output": torch.empty_like(step["output"]).unflatten(0, size),
        "initial_state": pool,
        "initial_state_indices": step["state_indices"],
    }
    if size[1] == 1:
        return given
    return given | {_BUFFER: pool.new_empty(*size, *pool.shape[1:]), "disable_state_update": True}


def _verify_and_commit(given: Arguments) -> Callable[[], None]:
    """Keeps no draft's state. Every draft is accepted, which is the slowest case."""
    given = {x: given[x] for x in given.keys() - {"state", _BUFFER, "disable_state_update"}}
    counts = torch.full_like(given["initial_state_indices"], given["q"].shape[1])
    commit: Arguments = given | {"output": None, "token_counts": counts, "return_output": False}

    def call() -> None:
        gated_delta_rule_mtp(**given, disable_state_update=True)
        gated_delta_rule_mtp(**commit)

    return call


def measure(
    binders: Mapping[str, Binder],
    make_arguments: Callable[[], Arguments],
    timer: Timer,
    on_error: OnError,
) -> tuple[dict[str, float], float]:
    """Microseconds by name, and the largest disagreement.

    `copy` copies a state for each sequence. With drafts, `commit` is our verification and commit.
    """
    calls: dict[str, Callable[[], Any]] = {}
    results = []
    for name, bind in binders.items():
        with reported(name, on_error):
            given = make_arguments()
            call = bind(given)
            output, pool = call()
            results.append([output, given.get(_BUFFER, pool)])
            calls[name] = call
    difference, given = largest_difference(results), make_arguments()
    pool = given["initial_state"][: len(given["q"])]
    # A copy_ would be captured as a transfer, not as a kernel.
    calls["copy"] = functools.partial(torch.neg, pool, out=torch.empty_like(pool))
    if _BUFFER in given:
        calls["commit"] = _verify_and_commit(given)
    return timer.measure(calls, on_error), difference


def resolve(options: argparse.Namespace) -> None:
    choose_shapes(options, BATCHES)
    refuse_routes_and_gates(options)
    require_equal_lengths(options, "4x64")
    choose_peers(options, PEERS)
    options.states = options.states or ["fp32"]


def run(options: argparse.Namespace, failures: Failures) -> bool:
    """Returns whether our call worked, and the contenders agreed, on every shape."""
    device, timer = options.device, timer_for(options.device, options.repeats)
    inputs, steps = Inputs(options.shapes, device), contenders(options.peers, failures)
    binders = {name: as_given(step) for name, step in steps.items()}
    names = [*steps, "copy"]
    rows = [("microseconds", "state", *names, "speed-up", "commit", "speed-up", "difference")]
    sound = True
    for state, shape in itertools.product(options.states, options.shapes):
        make = functools.partial(arguments, inputs, shape, STATE_DTYPES[state])
        times, difference = measure(binders, make, timer, failures)
        peer, commit = times.get("flashinfer"), times.get("commit")
        cells = [cell(times.get(name), ".1f", "-") for name in names]
        cells += [cell(ratio(peer, times.get("ours")), ".2f", "-"), cell(commit, ".1f", "-")]
        cells += [cell(ratio(peer and peer + times["copy"], commit), ".2f", "-")]
        rows.append((str(shape), state, *cells, cell(peer and difference, ".1e", "-")))
        sound &= "ours" in times and difference <= AGREEMENT
    print(table(rows))
    return sound
