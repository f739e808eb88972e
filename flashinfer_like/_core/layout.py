"""Questions about where a tensor's elements lie, answered from shapes and strides alone."""

import math
from typing import NamedTuple

import torch

TMA_ALIGNMENT = 16
_TMA_MAX_STRIDE = 2**34  # below TMA's own limit: see payload/host/tensor_map.h


class Layout(NamedTuple):
    """How a tensor's elements lie, from its address on."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def steps(self) -> list[tuple[int, int]]:
        """(stride in bytes, size) of each dimension longer than 1, by rising stride."""
        item, pairs = self.dtype.itemsize, zip(self.stride, self.shape, strict=True)
        return sorted([(stride * item, size) for stride, size in pairs if size > 1])

    def span(self, period: int = 0) -> int:
        """Bytes from the first element to the end of the last.

        With a period, dimensions that step by its multiples are left out.
        """
        if 0 in self.shape:
            return 0
        item = span = self.dtype.itemsize
        for axis, stride in enumerate(self.stride):
            if not period or stride * item % period:
                span += stride * item * (self.shape[axis] - 1)
        return span

    def may_overlap_itself(self) -> bool:
        """False if each dimension steps over all the finer ones, as in any slice or transpose."""
        covered = self.dtype.itemsize
        for step, size in self.steps():
            if step < covered:
                return 0 not in self.shape
            covered += step * (size - 1)
        return False

    def has_dense_rows(self) -> bool:
        """Whether the last dimension is contiguous."""
        return self.stride[-1] == 1 or self.shape[-1] == 1

    def has_32_bit_steps(self) -> bool:
        """Whether every stride, in bytes, is below 4 GiB."""
        return all(step < 2**32 for step, _ in self.steps())

    def suits_tma(self) -> bool:
        """Whether a tensor map can describe it, given an aligned address."""
        for axis, stride in enumerate(self.stride[:-1]):
            step = stride * self.dtype.itemsize
            if self.shape[axis] > 1 and (not 0 < step < _TMA_MAX_STRIDE or step % TMA_ALIGNMENT):
                return False
        return self.has_dense_rows()


def interleave(first: Layout, second: Layout, distance: int) -> bool:
    """Whether two views, `distance` bytes apart, provably use different columns of one buffer."""
    steps = [step for step, _ in first.steps() + second.steps() if step]
    for finest in set(steps):
        period = math.gcd(*(step for step in steps if step >= finest))
        if first.span(period) <= distance % period <= period - second.span(period):
            return True
    return False
