"""Runs one problem through its reference and through the kernels, forward and backward."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.cli.selftest.comparison import compare
from flashinfer_like.cli.selftest.problems import Problem

# A repeated call skips the checks in Python, and reaches its kernel through a native binding.
CALLS = ("first call", "repeated call")
OTHER_DRAWS = 16


class Trial:
    """Making one runs the reference. That is on the CPU, so that a faulty card has no say in it."""

    def __init__(self, problem: Problem, backward: bool) -> None:
        self._problem = problem
        self._inputs = list(problem.gradients) if backward else []
        self._bounds = problem.results | {
            f"gradient of {name}": problem.gradients[name] for name in self._inputs
        }
        self._expected = self._evaluate(problem.exact, _widened)

    def run(self, place: torch.device) -> list[list[Tensor]]:
        """Each call's results and gradients, on the CPU."""
        with _dirty_memory():
            calls = [
                self._evaluate(self._problem.ours, lambda x: x.to(place, copy=True)) for _ in CALLS
            ]
        return [[tensor.cpu() for tensor in call] for call in calls]

    def judge(self, calls: list[list[Tensor]]) -> tuple[list[str], float]:
        """The faults of the first call that has any, and the largest error over its bound."""
        largest = 0.0
        for label, call in zip(CALLS, calls, strict=True):
            faults = []
            for name, found, expected in zip(self._bounds, call, self._expected, strict=True):
                share, text = compare(found, expected, self._bounds[name])
                if share > 1 and name not in self._problem.results:
                    share, text = compare(found, expected, self._bounds[name], self._usual[name])
                largest = max(largest, share)
                if share > 1:
                    faults.append(f"{name}, {label}: {text}")
            if faults:
                return faults, largest
        return [], largest

    @cached_property
    def _usual(self) -> dict[str, Tensor]:
        """Mean squares, given other gradients for the results.

        A sum of a few large terms may cancel by chance, and its rounding errors do not.
        """
        total = {name: torch.zeros(()) for name in self._bounds}
        for seed in range(1, OTHER_DRAWS + 1):
            draw = self._evaluate(self._problem.exact, _widened, seed)
            total = {x: total[x] + y.square() for x, y in zip(total, draw, strict=True)}
        return {name: squares / OTHER_DRAWS for name, squares in total.items()}

    def _evaluate(
        self, function: Callable[..., Any], convert: Callable[[Tensor], Tensor], seed: int = 0
    ) -> list[Tensor]:
        given = self._problem.arguments
        arguments = {name: convert(x) if isinstance(x, Tensor) else x for name, x in given.items()}
        leaves = [arguments[name].requires_grad_() for name in self._inputs]
        results = function(**arguments)
        results = [results] if isinstance(results, Tensor) else list(results)
        if leaves:
            grads = _grads_for(results, seed)
            results += torch.autograd.grad(results, leaves, grads)
        return [result.detach() for result in results]


def _widened(tensor: Tensor) -> Tensor:
    """A NaN marks what no kernel may use. Autograd of the reference would spread it."""
    if not tensor.is_floating_point():
        return tensor
    return tensor.double().nan_to_num(0.5, math.inf, -math.inf)


def _grads_for(results: list[Tensor], seed: int) -> list[Tensor]:
    """Random, and exact in both 16-bit dtypes."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(x.shape, generator=generator).half().bfloat16().to(x) for x in results]


@contextlib.contextmanager
def _dirty_memory() -> Iterator[None]:
    """In its deterministic mode torch fills new tensors with NaN, which shows what is not written.

    The public switch would import the compiler, which takes seconds.
    """
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)
