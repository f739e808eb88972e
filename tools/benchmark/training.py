"""A training step of GDN prefill: its time, its memory, and its gradients' errors."""

import ctypes
import functools
import gc
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from flashinfer_like.reference import gated_delta_rule, relative_error
from flashinfer_like.residuals.reference import with_gradients

from .contenders import Contender
from .inputs import Arguments, Inputs
from .shapes import Shape
from .summary import largest_difference
from .timing import Calls, GraphTimer, OnError, WallTimer, reported

PEERS = ("flashqla", "fla", "transformers")
GPU_HEADS = ["16/32", "4/16", "32/32"]
GPU_LENGTHS = ["8192", "4096x8", "3001+1777+950+611+333+129+64+7"]
TRACKED = ("q", "k", "v", "g", "beta", "initial_state")


class Step(NamedTuple):
    both_us: float  # forward plus backward
    backward_us: float  # that, less a forward pass that wants gradients
    peak_bytes: int | None  # above the inputs and results: saved tensors, scratch space, gradients
    difference: float  # the largest relative L2 distance from the first working contender's tensors


class _Problem:
    """A call with log gates, and gradients that flow in through the output and the state."""

    def __init__(self, inputs: Inputs, arguments: Arguments) -> None:
        self.given: Arguments = arguments | {"g": arguments["g"].log(), "gate_domain": "log"}
        buffers = self.given.pop("output"), self.given.pop("output_state")
        self.grads = [inputs.normal(*x.shape, dtype=x.dtype) for x in buffers]
        self.tracked = [self.given[name] for name in TRACKED]

    def _call(self, contender: Contender, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        return contender.bind(self.given | dict(zip(TRACKED, tensors, strict=True)))()

    def forward(self, contender: Contender) -> object:
        return self._call(contender, *(x.detach().requires_grad_() for x in self.tracked))

    def both(self, contender: Contender) -> list[Tensor]:
        """The two results, and then the gradients."""
        return with_gradients(functools.partial(self._call, contender), self.tracked, self.grads)

    def exact(self) -> list[Tensor]:
        """The same by autograd of the float64 reference."""
        options = {name: self.given[name] for name in ("cu_seqlens", "gate_domain")}
        function = functools.partial(inspect.unwrap(gated_delta_rule), **options)
        return with_gradients(
            lambda *tensors: function(**dict(zip(TRACKED, tensors, strict=True))),
            [x.double() for x in self.tracked],
            [x.double() for x in self.grads],
        )


def measure(
    contenders: Sequence[Contender],
    inputs: Inputs,
    shape: Shape,
    gates: str,
    timer: GraphTimer | WallTimer,
    on_error: OnError,
) -> dict[str, Step]:
    """By name, each contender that works."""
    problem = _Problem(inputs, inputs.arguments(shape, gates))
    first: list[Tensor] = []
    steps = {}
    for contender in contenders:
        with reported(contender.name, on_error):
            found = problem.both(contender)
            first = first or found
            difference = largest_difference([first, found])
            del found
            calls: Calls = {
                "forward": functools.partial(problem.forward, contender),
                "both": functools.partial(problem.both, contender),
            }
            peak, us = _peak_bytes(calls["both"], inputs.device), timer.measure(calls)
            peak = peak and peak - sum(x.nbytes for x in problem.grads)
            backward_us = us["both"] - us["forward"]
            steps[contender.name] = Step(us["both"], backward_us, peak, difference)
    return steps


def gradient_errors(
    contenders: Sequence[Contender], inputs: Inputs, arguments: Arguments, on_error: OnError
) -> dict[str, list[float]]:
    """By name, the relative L2 error of each of the `TRACKED` inputs' gradients."""
    problem = _Problem(inputs, arguments)
    expected, errors = problem.exact(), {}
    for contender in contenders:
        with reported(contender.name, on_error):
            pairs = zip(problem.both(contender), expected, strict=True)
            errors[contender.name] = [relative_error(*pair) for pair in pairs][-len(TRACKED) :]
    return errors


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
