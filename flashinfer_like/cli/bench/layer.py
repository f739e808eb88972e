"""A whole Qwen3.5 GDN layer of transformers, projections included, with the adapter off and on."""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from operator import truediv
from typing import Any, NamedTuple

import torch

from flashinfer_like.cli.bench.contenders import CannotMeasure, Failures
from flashinfer_like.cli.bench.options import choose_shapes, pass_over, require_equal_lengths
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import round_orders, synchronize
from flashinfer_like.integrations import transformers as adapter
from flashinfer_like.integrations._transformers_hooks import has_fla
from flashinfer_like.reference import relative_error

# Qwen3.5's default: 4096 at 32 value heads.
_HIDDEN_PER_VALUE_HEAD = 128
# A decode step is bound by the host, whose speed drifts. So the contenders take short turns.
_DECODE_TURNS_PER_REPEAT, _DECODE_STEPS_PER_TURN = 4, 8
_SWITCHES = {"off": adapter.disable, "on": adapter.enable}


class Step(NamedTuple):
    name: str
    off_us: float
    on_us: float
    speed_up: float  # the median over the rounds, of neighbouring turns
    difference: float  # relative L2, between the two outputs


def describe_baseline(device: torch.device) -> str:
    """Which code transformers ran. Known only after `compare`."""
    with_fla = device.type == "cuda" and has_fla(False, "chunk")
    kernels = "FLA's kernels" if with_fla else "its PyTorch functions"
    return f"transformers {sys.modules['transformers'].__version__} with {kernels}"


@torch.no_grad()
def compare(shape: Shape, device: torch.device, repeats: int) -> list[Step]:
    """Time a prefill into a fresh cache, and then a decode step."""
    torch.manual_seed(0)
    config, layer = _build(shape, device)
    size = (len(shape.lengths), shape.lengths[0] + 1, config.hidden_size)
    hidden = torch.randn(size, dtype=torch.bfloat16, device=device)
    prompt, token = hidden[:, :-1].contiguous(), hidden[:, -1:].contiguous()

    new_cache = partial(importlib.import_module("transformers").DynamicCache, config=config)
    caches = {name: new_cache() for name in _SWITCHES}
    try:
        for name, switch in _SWITCHES.items():
            switch()
            layer(prompt, caches[name])
        prefill = _take_turns(lambda _: layer(prompt, new_cache()), device, repeats, 1)
        turns, steps = _DECODE_TURNS_PER_REPEAT * repeats, _DECODE_STEPS_PER_TURN
        decode = _take_turns(lambda name: layer(token, caches[name]), device, turns, steps)
    finally:
        adapter.disable()
    return [Step("prefill", *prefill), Step("decode", *decode)]


def _take_turns(
    step: Callable[[str], torch.Tensor], device: torch.device, rounds: int, steps: int
) -> tuple[float, float, float, float]:
    """Time turns of `steps` steps, queued as a model queues its layers, with one wait each."""
    times: dict[str, list[float]] = {name: [] for name in _SWITCHES}
    outputs: dict[str, torch.Tensor] = {}
    for order in round_orders(_SWITCHES, rounds):
        for name in order:
            _SWITCHES[name]()
            outputs.setdefault(name, step(name))  # The first step after a switch is not timed.
            synchronize(device)
            start = time.perf_counter()
            for _ in range(steps):
                step(name)
            synchronize(device)
            times[name].append(1e6 * (time.perf_counter() - start) / steps)
    off, on = times["off"], times["on"]
    speed_up = statistics.median(map(truediv, off, on))
    difference = relative_error(outputs["on"], outputs["off"])
    return statistics.median(off), statistics.median(on), speed_up, difference


def _build(shape: Shape, device: torch.device) -> tuple[Any, Any]:
    qwen = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    config = qwen.Qwen3_5TextConfig(
        hidden_size=_HIDDEN_PER_VALUE_HEAD * shape.value_heads,
        num_hidden_layers=1,
        layer_types=["linear_attention"],
        linear_num_key_heads=shape.key_heads,
        linear_num_value_heads=shape.value_heads,
    )
    with device:
        layer = qwen.Qwen3_5GatedDeltaNet(config, layer_idx=0)
        # From heads that remember thousands of tokens to heads that forget at once.
        layer.A_log.copy_(torch.linspace(-8, 0, shape.value_heads))
    return config, layer.eval().bfloat16()


def resolve(options: argparse.Namespace) -> None:
    choose_shapes(options, ["8192" if options.on_gpu else "2048"])
    if not options.shapes[0].usual_size:
        raise ValueError("the layer mode takes no --head-size")
    if options.ours or options.peers is not None:
        raise ValueError("the layer mode takes neither --ours nor --peers")
    require_equal_lengths(options, "2048x4")
    pass_over(options, "gates")


def run(options: argparse.Namespace, failures: Failures) -> bool:
    """Returns whether the adapter left every output as it was."""
    try:
        adapter.enable()
    except (ImportError, RuntimeError) as error:  # It is missing, or too old.
        raise CannotMeasure(
            f"the layer mode needs transformers: pip install --upgrade transformers ({error})"
        ) from None
    adapter.disable()
    rows = [("wall milliseconds", "step", "transformers", "ours", "speed-up", "difference")]
    agreed = True
    for shape in options.shapes:
        for step in compare(shape, options.device, options.repeats):
            times = (f"{step.off_us / 1e3:.3f}", f"{step.on_us / 1e3:.3f}")
            verdict = (f"{step.speed_up:.2f}x", f"{step.difference:.1e}")
            rows.append((str(shape), step.name, *times, *verdict))
            agreed &= step.difference <= AGREEMENT
    print(f"{describe_baseline(options.device)}\n{table(rows)}")
    return agreed
