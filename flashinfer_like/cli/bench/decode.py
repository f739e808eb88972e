"""The decode mode: a token or a few for each sequence, on a pool, beside FlashInfer."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from flashinfer_like import gated_delta_rule_decode_pretranspose, gated_delta_rule_mtp
from flashinfer_like.cli.bench.summary import largest_difference
from flashinfer_like.cli.measuring.inputs import Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.timing import GraphTimer, OnError, WallTimer, reported

Step = Callable[..., Any]
# Puts the arguments in a contender's form, ahead of the timing. The call returns output and pool.
Binder = Callable[[Arguments], Callable[[], Any]]

BATCHES = [f"{tokens}x{sequences}" for tokens in (1, 4) for sequences in (1, 16, 64, 256)]
STATE_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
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
    timer: GraphTimer | WallTimer,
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
