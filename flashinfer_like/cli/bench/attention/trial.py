"""What the three kinds of measurement share: a run's settings, and a shape's figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from flashinfer_like.cli.bench.attention.cases import DTYPES, MASKS, Case, Inputs
from flashinfer_like.cli.bench.attention.contenders import OURS
from flashinfer_like.cli.measuring.timing import OnError, Timer, reported
from flashinfer_like.reference import relative_error

# By contender, the error of the output, or those of the three gradients.
Errors = dict[str, tuple[float, ...]]


class Trial(NamedTuple):
    names: Sequence[str]
    device: torch.device
    dtype: str
    timer: Timer
    on_error: OnError
    with_errors: bool

    def inputs(self, case: Case) -> Inputs:
        return case.inputs(self.device, DTYPES[self.dtype])


@dataclass(frozen=True)
class Row:
    """A contender that failed, or that does not take the shape, has no entry."""

    case: Case
    mask: str
    times: dict[str, float]  # in microseconds
    errors: Errors
    backward: bool = False
    page_size: int | None = None
    contiguous_time: float | None = None  # of our call, beside a paged one
    copy_time: float | None = None  # of a copy whose reads and writes add up to the cache's bytes

    @property
    def flops(self) -> int:
        return self.case.flops(MASKS[self.mask], self.backward)

    @property
    def best_peer(self) -> float | None:
        return min((time for name, time in self.times.items() if name not in OURS), default=None)


def errors_against(
    wanted: Sequence[Tensor],
    calls: Mapping[str, Callable[[], Tensor | Sequence[Tensor]]],
    on_error: OnError,
) -> Errors:
    """The relative L2 error of each result of each call that works."""
    found = {}
    for name, call in calls.items():
        with reported(name, on_error):
            results = call()
            pairs = zip([results] if isinstance(results, Tensor) else results, wanted, strict=True)
            found[name] = tuple(relative_error(x.reshape(y.shape), y) for x, y in pairs)
    return found
