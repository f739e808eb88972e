"""What the search must know of an operation: its planner, its public call and its batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from flashinfer_like._core.call import Plan
from flashinfer_like.cli.names import DTYPES
from flashinfer_like.cli.tune import buckets, differences
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import AnyWinner, TuningKey, Winners
from flashinfer_like.residuals.reference import with_gradients

Call = Callable[[], Sequence[Tensor]]
Offer = tuple[TuningKey, list[AnyWinner]]


class Draw:
    """Random inputs, made on the device."""

    def __init__(self, device: torch.device, dtype: str, seed: int) -> None:
        self.device, self.dtype, self.seed = device, DTYPES[dtype], seed
        self._generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *size: int, dtype: torch.dtype | None = None) -> Tensor:
        own = dtype or self.dtype
        return torch.randn(size, dtype=own, device=self.device, generator=self._generator)

    def indices(self, values: Iterable[Any]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.int32, device=self.device)

    def offsets(self, lengths: Iterable[int]) -> Tensor:
        return self.indices(accumulate(lengths, initial=0))


@dataclass(frozen=True)
class Operation(ABC):
    """One operation of one model."""

    dtype: str

    @abstractmethod
    def __str__(self) -> str:
        """Names the operation and the model's sizes."""

    @abstractmethod
    def plan(self, lengths: Lengths, device: Device) -> Plan:
        """The plan of the call's last launch. Raises if the planner refuses the call."""

    @abstractmethod
    def call(self, lengths: Lengths, draw: Draw) -> Call:
        """The public call on new inputs. Each time, it returns what its last launch wrote."""

    def offer(self, lengths: Lengths, device: Device) -> Offer:
        """The key that the planner looks up for this batch, and the candidates that it accepts."""
        listener = _Listener({})
        self.plan(lengths, device._replace(winners=listener))
        (offer,) = listener.offers
        return offer

    def neighbours(self, leader: Any) -> Iterable[AnyWinner]:
        """Winners near a quick one, which the planner accepts and did not list."""
        return ()

    def batch(self, lengths: Lengths) -> Lengths:
        """The batch that this operation takes in place of one that was asked for."""
        return lengths

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        """The planner sees no lengths, so a winner must suit both even and lopsided batches."""
        tokens, sequences = key.bucket[:2]
        return buckets.corners(tokens, sequences, (1, tokens))

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        """Between a candidate's result and the default's. Most choices may change no bit."""
        return differences.any_bit(actual, expected)


@dataclass(frozen=True, eq=False)
class _Listener(Winners):
    offers: list[Offer] = field(default_factory=list)

    def choose(self, key: TuningKey, candidates: Callable[[], Sequence[AnyWinner]]) -> None:
        self.offers.append((key, list(candidates())))


def backward(function: Callable[..., Any], inputs: Sequence[Tensor], *grads: Tensor) -> Call:
    """A training step that returns the gradients of `inputs`, given those of the results."""
    return lambda: with_gradients(function, inputs, grads)[len(grads) :]
