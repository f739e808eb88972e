"""A training step of GDN prefill: its time, its memory, and how far the gradients agree."""

import ctypes
import functools
import gc
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from flashinfer_like.reference import relative_error
from flashinfer_like.residuals.reference import with_gradients

from .contenders import Contender
from .inputs import Inputs
from .shapes import Shape
from .timing import GraphTimer, OnError, WallTimer, reported

PEERS = ("flashqla", "fla", "transformers")
GPU_HEADS = ["16/32", "4/16", "32/32"]
GPU_LENGTHS = ["8192", "4096x8", "3001+1777+950+611+333+129+64+7"]
_TRACKED = ("q", "k", "v", "g", "beta", "initial_state")


class Step(NamedTuple):
    both_us: float  # forward plus backward
    backward_us: float  # that, less a forward pass that wants gradients
    peak_bytes: int | None  # above the inputs: results, saved tensors, scratch space and gradients
    difference: float  # the largest relative L2 distance from the first working contender's tensors


def measure(
    contenders: Sequence[Contender],
    inputs: Inputs,
    shape: Shape,
    gates: str,
    timer: GraphTimer | WallTimer,
    on_error: OnError,
) -> dict[str, Step]:
    """By name, each contender that works. Gradients flow in through the output and the state."""
    given = inputs.arguments(shape, gates)
    buffers = given.pop("output"), given.pop("output_state")
    grads = [inputs.normal(*x.shape, dtype=x.dtype) for x in buffers]
    given |= {"g": given["g"].log(), "gate_domain": "log"}
    tracked = [given[name] for name in _TRACKED]

    def call(contender: Contender, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        return contender.bind(given | dict(zip(_TRACKED, tensors, strict=True)))()

    def forward(contender: Contender) -> object:
        return call(contender, *(x.detach().requires_grad_() for x in tracked))

    def both(contender: Contender) -> list[Tensor]:
        return with_gradients(functools.partial(call, contender), tracked, grads)

    first: list[Tensor] = []
    steps = {}
    for contender in contenders:
        with reported(contender.name, on_error):
            found = both(contender)
            first = first or found
            errors = torch.tensor([relative_error(*x) for x in zip(found, first, strict=True)])
            del found
            calls = {f.__name__: functools.partial(f, contender) for f in (forward, both)}
            peak, us = _peak_bytes(calls["both"], inputs.device), timer.measure(calls)
            backward_us = us["both"] - us["forward"]
            steps[contender.name] = Step(us["both"], backward_us, peak, float(errors.max()))
    return steps


def _peak_bytes(call: Callable[[], object], device: torch.device) -> int | None:
    """On the CPU, the growth of the resident set, which only Linux with glibc can tell."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except (AttributeError, OSError):
        return None
    before = _resident_peak()
    call()
    return _resident_peak() - before


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
