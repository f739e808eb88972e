"""The two phases of the attention residuals, forward or backward."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import attend_blocks, merge_partial
from flashinfer_like._core.call import Plan
from flashinfer_like.cli.tune import differences
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Call, Draw, Offer, Operation, backward
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import TuningKey
from flashinfer_like.dispatch.residuals import ResidualsShape, plan_residuals

_MOST_FOR_A_KERNEL = 16  # candidates; the planner lists the most promising first
_SMALL_BATCHES = (64,), (1024,)


@dataclass(frozen=True)
class Residuals(Operation):
    merge: bool
    backward: bool
    sources: int
    queries: int
    width: int

    def __str__(self) -> str:
        name = ("merge_partial" if self.merge else "attend_blocks") + " backward" * self.backward
        counts = "" if self.merge else f"{self.sources} blocks, {self.queries} queries, "
        return f"{name}, {counts}width {self.width}"

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        sizes = self.sources, self.queries, sum(lengths), self.width
        return plan_residuals(ResidualsShape(self.merge, self.backward, *sizes, self.dtype), device)

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        rows = sum(lengths), self.width
        blocks, out = draw.normal(self.sources, *rows), draw.normal(self.queries, *rows)
        queries = draw.normal(self.queries, self.width).mul_(2 / self.width**0.5)
        lse = draw.normal(*out.shape[:2], dtype=torch.float32)
        if not self.merge:
            if self.backward:
                return backward(attend_blocks, (blocks, queries), out, lse)
            return lambda: attend_blocks(blocks, queries)
        inputs = blocks[0], queries[0], out[0], lse[0]
        if self.backward:
            return backward(merge_partial, inputs, draw.normal(*rows))
        return lambda: [merge_partial(*inputs)]

    def offer(self, lengths: Lengths, device: Device) -> Offer:
        key, listed = super().offer(lengths, device)
        kernels: dict[bool, list[Any]] = {False: [], True: []}
        for candidate in listed:
            kernels[bool(candidate[-1])].append(candidate)
        return key, [x for own in kernels.values() for x in own[:_MOST_FOR_A_KERNEL]]

    def batch(self, lengths: Lengths) -> Lengths:
        return (sum(lengths),)

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        """One winner serves every count of tokens, so it must not lose on few."""
        return _SMALL_BATCHES

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        return differences.worst_part(actual, expected)
