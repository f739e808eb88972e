"""The causal convolution and the gated norm, forward or backward."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from flashinfer_like import causal_conv1d, gated_rms_norm
from flashinfer_like._core.call import Plan
from flashinfer_like.cli.tune import buckets, differences
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Call, Draw, Operation, backward
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import TuningKey
from flashinfer_like.dispatch.layer import plan_conv, plan_norm
from flashinfer_like.dispatch.types import divide_up

_TAPS = 4


@dataclass(frozen=True)
class _Pass(Operation):
    backward: bool

    def _call(self, function: Callable[..., Any], inputs: Sequence[Tensor], draw: Draw) -> Call:
        if self.backward:
            return backward(function, inputs, draw.normal(*inputs[0].shape))
        return lambda: [function(*inputs)]

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        """A parameter's gradient is summed block by block, so its last bits follow the plan."""
        measure = differences.worst_part if self.backward else differences.any_bit
        return measure(actual, expected)


@dataclass(frozen=True)
class Conv(_Pass):
    channels: int

    def __str__(self) -> str:
        return f"conv{' backward' * self.backward}, {self.channels} channels"

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        counts = sum(lengths), len(lengths), self.channels
        return plan_conv(*counts, self.dtype, self.backward, device)

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        inputs = draw.normal(sum(lengths), self.channels), draw.normal(self.channels, _TAPS)
        return self._call(partial(causal_conv1d, cu_seqlens=draw.offsets(lengths)), inputs, draw)

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        """Blocks divide the tokens, wherever the sequences end."""
        tokens, sequences = key.bucket
        return buckets.corners(tokens, sequences, (1,))


@dataclass(frozen=True)
class Norm(_Pass):
    heads: int
    size: int

    def __str__(self) -> str:
        return f"norm{' backward' * self.backward}, {self.heads} heads of {self.size}"

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        return plan_norm(sum(lengths) * self.heads, self.size, self.dtype, self.backward, device)

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        x, gate = (draw.normal(sum(lengths), self.heads, self.size) for _ in range(2))
        return self._call(gated_rms_norm, (x, gate, draw.normal(self.size)), draw)

    def batch(self, lengths: Lengths) -> Lengths:
        return (sum(lengths),)

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        fewest, most = buckets.ends(key.bucket[0])
        return (divide_up(fewest, self.heads),), (most // self.heads,)
