"""The conv-norm mode: a layer's convolution and gated norm, beside FLA and a copy."""

import argparse
import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like import causal_conv1d, gated_rms_norm
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.options import choose_peers, choose_shapes, refuse_routes_and_gates
from flashinfer_like.cli.bench.summary import AGREEMENT, largest_difference
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import OnError, Timer, reported, timer_for
from flashinfer_like.residuals.reference import with_gradients

PEERS = ["fla"]


class Problem(NamedTuple):
    name: str
    tensors: list[Tensor]  # all get gradients, and the output is like the first
    functions: dict[str, Callable[..., Tensor]]
    copy: Callable[..., Tensor]  # moves as many bytes as the forward pass, into `out`


def _fla_conv(x: Tensor, weight: Tensor, cu_seqlens: Tensor | None) -> Tensor:
    function = importlib.import_module("fla.modules.causal_conv1d.ops").causal_conv1d
    output: Tensor = function(x[None], weight, activation="silu", cu_seqlens=cu_seqlens)[0]
    return output.squeeze(0)


def _fla_norm(x: Tensor, gate: Tensor, weight: Tensor) -> Tensor:
    function = importlib.import_module("fla.modules.norm.fused_norm_gate").rms_norm_gated
    output: Tensor = function(x, gate, weight, None)
    return output


def problems(inputs: Inputs, shape: Shape) -> Iterator[Problem]:
    """Four taps on the channels of q, k and v, and then the norm of each value head."""
    normal = partial(inputs.normal, dtype=torch.bfloat16)
    key_dim, value_dim = shape.head_sizes
    channels = 2 * shape.key_heads * key_dim + shape.value_heads * value_dim
    offsets = inputs.arguments(shape)["cu_seqlens"] if len(shape.lengths) > 1 else None
    x = normal(shape.tokens, channels)
    convolutions: dict[str, Callable[..., Any]] = {
        "ours": partial(causal_conv1d, cu_seqlens=offsets),
        "fla": partial(_fla_conv, cu_seqlens=offsets),
    }
    yield Problem("conv", [x, normal(channels, 4) / 2], convolutions, partial(torch.neg, x))
    x, gate = (normal(shape.tokens, shape.value_heads, value_dim) for _ in range(2))
    norms: dict[str, Callable[..., Tensor]] = {"ours": gated_rms_norm, "fla": _fla_norm}
    yield Problem("norm", [x, gate, normal(value_dim)], norms, partial(torch.add, x, gate))


def measure(
    problem: Problem, names: list[str], timer: Timer, on_error: OnError
) -> tuple[dict[str, float], float]:
    """Microseconds of "copy", "NAME" and "NAME both", and the largest disagreement."""
    grads = [torch.randn_like(problem.tensors[0])]
    copy = partial(problem.copy, out=torch.empty_like(grads[0]))
    calls: dict[str, Callable[[], object]] = {"copy": copy}
    results = []
    for name in names:
        with reported(name, on_error):
            function = problem.functions[name]
            results.append(with_gradients(function, problem.tensors, grads))
            calls[name] = partial(function, *problem.tensors)
            calls[f"{name} both"] = partial(with_gradients, function, problem.tensors, grads)
    return timer.measure(calls, on_error), largest_difference(results)


def resolve(options: argparse.Namespace) -> None:
    choose_shapes(options, ["8192" if options.on_gpu else "2048"])
    refuse_routes_and_gates(options)
    choose_peers(options, PEERS)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    """Returns whether our calls worked, and the contenders agreed, on every shape."""
    timer = timer_for(options.device, options.repeats)
    inputs = Inputs(options.shapes, options.device)
    names, sound = ["ours", *dict.fromkeys(options.peers)], True
    columns = [*names, "copy", *(f"{name} both" for name in names)]
    rows = [("microseconds", "step", *columns, "copy's rate", "speed-up", "difference")]
    for shape in options.shapes:
        for problem in problems(inputs, shape):
            times, difference = measure(problem, names, timer, failures)
            speedup = ratio(times.get("fla both"), times.get("ours both"))
            cells = [cell(times.get(name), ".1f", "-") for name in columns]
            cells += [cell(ratio(times["copy"], times.get("ours")), ".0%", "-")]
            cells += [cell(speedup, ".2f", "-"), cell(speedup and difference, ".1e", "-")]
            rows.append((str(shape), problem.name, *cells))
            sound &= "ours both" in times and difference <= AGREEMENT
    print(table(rows))
    return sound
