"""A training step of a delta rule: its time, its memory, and its gradients' errors."""

import argparse
import ctypes
import functools
import gc
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like.cli.bench.contenders import Contender, Failures
from flashinfer_like.cli.bench.options import choose_contenders, choose_shapes, load_contenders
from flashinfer_like.cli.bench.summary import AGREEMENT, largest_difference
from flashinfer_like.cli.measuring.inputs import Arguments, Inputs
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import (
    Calls,
    OnError,
    Timer,
    reported,
    timer_for,
)
from flashinfer_like.reference import gated_delta_rule, relative_error
from flashinfer_like.residuals.reference import with_gradients

PEERS = ("flashqla", "fla", "transformers")
GPU_HEADS = ["16/32", "4/16", "32/32"]
GPU_LENGTHS = ["8192", "4096x8", "3001+1777+950+611+333+129+64+7"]
TRACKED = ("q", "k", "v", "g", "beta", "initial_state")
COLUMNS = ("contender", "backward", "both", "peak MiB", "difference")
Reference = Callable[[Arguments], Any]


class Step(NamedTuple):
    both_us: float  # forward plus backward
    backward_us: float  # that, less a forward pass that wants gradients
    peak_bytes: int | None  # above the inputs and results: saved tensors, scratch space, gradients
    difference: float  # the largest relative L2 distance from the first working contender's tensors

    def cells(self) -> tuple[str, ...]:
        """Under the last four `COLUMNS`."""
        peak = cell(ratio(self.peak_bytes, 2**20), ".0f", "-")
        return f"{self.backward_us:.1f}", f"{self.both_us:.1f}", peak, f"{self.difference:.1e}"


class Problem:
    """A call whose `names` want gradients, which flow in through the output and the state."""

    def __init__(self, inputs: Inputs, arguments: Arguments, names: Sequence[str]) -> None:
        self.given, self.names = dict(arguments), names
        buffers = self.given.pop("output"), self.given.pop("output_state")
        self.grads = [inputs.normal(*x.shape, dtype=x.dtype) for x in buffers]
        self.tracked = [self.given[name] for name in names]

    def _with(self, tensors: Iterable[Tensor]) -> Arguments:
        return self.given | dict(zip(self.names, tensors, strict=True))

    def forward(self, contender: Contender) -> object:
        return contender.bind(self._with(x.detach().requires_grad_() for x in self.tracked))()

    def both(self, contender: Contender) -> list[Tensor]:
        """The two results, and then the gradients."""
        return with_gradients(lambda *x: contender.bind(self._with(x))(), self.tracked, self.grads)

    def errors(
        self, contenders: Sequence[Contender], reference: Reference, on_error: OnError
    ) -> dict[str, list[float]]:
        """By name, each gradient's relative L2 error against autograd of the float64 reference."""
        wide = ([x.double() for x in tensors] for tensors in (self.tracked, self.grads))
        expected, errors = with_gradients(lambda *x: reference(self._with(x)), *wide), {}
        for contender in contenders:
            with reported(contender.name, on_error):
                pairs = zip(self.both(contender), expected, strict=True)
                errors[contender.name] = [relative_error(*x) for x in pairs][-len(self.names) :]
        return errors


def gdn_problem(inputs: Inputs, arguments: Arguments) -> Problem:
    """With log gates."""
    return Problem(inputs, arguments | {"g": arguments["g"].log(), "gate_domain": "log"}, TRACKED)


def gdn_reference(given: Arguments) -> Any:
    names = *TRACKED, "cu_seqlens", "gate_domain"
    return inspect.unwrap(gated_delta_rule)(**{name: given[name] for name in names})


def measure(
    contenders: Sequence[Contender],
    problem: Problem,
    timer: Timer,
    on_error: OnError,
) -> dict[str, Step]:
    """By name, each contender that works."""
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
            peak, us = peak_bytes(calls["both"], problem.grads[0].device), timer.measure(calls)
            peak = peak and peak - sum(x.nbytes for x in problem.grads)
            backward_us = us["both"] - us["forward"]
            steps[contender.name] = Step(us["both"], backward_us, peak, difference)
    return steps


def peak_bytes(call: Callable[[], object], device: torch.device) -> int | None:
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


def choose_trainers(options: argparse.Namespace) -> None:
    """The contenders that have a backward pass."""
    if {"fused", "prepared"} & set(options.ours or ()) or any(x.fused for x in options.shapes):
        raise ValueError(f"the {options.mode} mode takes no pool and no prepared call")
    choose_contenders(options, offered=PEERS)


def resolve(options: argparse.Namespace) -> None:
    if options.on_gpu:
        choose_shapes(options, GPU_LENGTHS, GPU_HEADS)
    else:
        choose_shapes(options, ["2048"])
    choose_trainers(options)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    contenders = load_contenders(options, failures)
    device, timer = options.device, timer_for(options.device, options.repeats)
    inputs, agreed = Inputs(options.shapes, device), True
    rows: list[tuple[str, ...]] = [("microseconds", "gates", *COLUMNS)]
    for gates, shape in itertools.product(options.gates, options.shapes):
        problem = gdn_problem(inputs, inputs.arguments(shape, gates))
        for name, step in measure(contenders, problem, timer, failures).items():
            rows.append((str(shape), gates, name, *step.cells()))
            agreed &= step.difference <= AGREEMENT
    print(table(rows))
    return agreed and not failures.of_ours
