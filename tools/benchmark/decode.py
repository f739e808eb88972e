"""The decode mode: one token for each sequence, on a pool, beside FlashInfer."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose
from flashinfer_like.reference import relative_error

from .inputs import Arguments, Inputs
from .shapes import Shape
from .timing import GraphTimer, OnError, WallTimer, reported

Step = Callable[..., Any]

BATCHES = ["1x1", "1x16", "1x64", "1x256"]
STATE_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
PEERS = ["flashinfer"]


def contenders(peers: Iterable[str], on_error: OnError) -> dict[str, Step]:
    steps: dict[str, Step] = {"ours": gated_delta_rule_decode_pretranspose}
    for peer in peers:
        with reported(peer, on_error):
            module = importlib.import_module(f"{peer}.gdn_decode")
            steps[peer] = module.gated_delta_rule_decode_pretranspose
    return steps


def arguments(inputs: Inputs, shape: Shape, state_dtype: torch.dtype) -> Arguments:
    """Keywords for a step, with a pool and an output of their own."""
    step = inputs.arguments(shape, fused=True)
    per_token = {"q": "q", "k": "k", "v": "v", "a": "g", "b": "beta"}
    return {name: step[theirs][:, None] for name, theirs in per_token.items()} | {
        "state": None,
        "A_log": step["A_log"],
        "dt_bias": step["dt_bias"],
        "output": torch.empty_like(step["output"])[:, None],
        "initial_state": step["initial_state"].to(state_dtype, copy=True),
        "initial_state_indices": step["state_indices"],
    }


def measure(
    steps: Mapping[str, Step],
    make_arguments: Callable[[], Arguments],
    timer: GraphTimer | WallTimer,
    on_error: OnError,
) -> tuple[dict[str, float], float]:
    """Microseconds by name, with `copy` for a copy of the pool, and the largest disagreement."""
    calls: dict[str, Callable[[], Any]] = {}
    results = []
    for name, step in steps.items():
        with reported(name, on_error):
            call = functools.partial(step, **make_arguments())
            results.append(call())
            calls[name] = call
    differences = [
        relative_error(theirs, ours.double())
        for other in results[1:]
        for ours, theirs in zip(results[0], other, strict=True)
    ]
    pool = make_arguments()["initial_state"]
    # A copy_ would be captured as a transfer, not as a kernel.
    calls["copy"] = functools.partial(torch.neg, pool, out=torch.empty_like(pool))
    # Unlike Python's max, this keeps a NaN.
    return timer.measure(calls, on_error), float(torch.tensor([0.0, *differences]).max())
