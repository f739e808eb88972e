"""Questions about where a tensor's elements lie, answered from shapes and strides alone."""

import math
from typing import Any, Literal, NamedTuple

import torch

TMA_ALIGNMENT = 16
_TMA_MAX_STRIDE = 2**34  # below TMA's own limit: see payload/host/tensor_map.h


class Layout(NamedTuple):
    """Everything about a tensor but its address and contents."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    needs_grad: bool  # it requires grad, and grad mode is on
    negated: bool = False  # torch's lazy negation: memory holds the elements' opposites

    @classmethod
    def from_key(
        cls,
        shape: tuple[int, ...],
        stride: tuple[int, ...] | Literal[True],
        dtype: torch.dtype,
        device: torch.device,
        needs_grad: bool,
        negated: bool = False,
    ) -> "Layout":
        """From a memo key, where True stands for contiguous strides: quicker to get and to hash."""
        if stride is True:
            stride, step = (), 1
            for size in reversed(shape):
                stride, step = (step, *stride), step * size
        return cls(tuple(shape), stride, dtype, device, needs_grad, negated)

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


def layout_keys(tensors: tuple[Any, ...]) -> tuple[tuple[Any, ...] | None, ...]:
    """The arguments of `Layout.from_key` for each tensor."""
    grad = torch.is_grad_enabled()
    keys = [
        t if t is None
        else (
            t.shape, t.is_contiguous() or t.stride(), t.dtype, t.device,
            grad and t.requires_grad, t.is_neg(),
        )
        for t in tensors
    ]  # fmt: skip
    return tuple(keys)


def interleave(first: Layout, second: Layout, distance: int) -> bool:
    """Whether two views, `distance` bytes apart, provably use different columns of one buffer."""
    steps = [step for step, _ in first.steps() + second.steps() if step]
    for finest in set(steps):
        period = math.gcd(*(step for step in steps if step >= finest))
        if first.span(period) <= distance % period <= period - second.span(period):
            return True
    return False
