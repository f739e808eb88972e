"""What a case poses: inputs, the call under test, its reference and the bounds on its errors."""

import math
import zlib
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like.cli.names import DTYPES
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.dispatch import Device

# One token, none, and lengths on each side of a chunk's edge.
RAGGED = (200, 1, 0, 63, 65, 129)
PADDING = 5  # rows of NaN after the last sequence
FP32_ERROR = 1e-5  # of a kernel that computes in fp32 throughout


class Problem(NamedTuple):
    """Both functions take copies of `arguments`, and return tensors in the order of `results`."""

    ours: Callable[..., Any]
    exact: Callable[..., Any]  # Its tensors are in float64, and on the CPU.
    arguments: dict[str, Any]
    results: dict[str, Bound]
    gradients: dict[str, Bound]  # by argument, for a case with a backward pass


class Draw:
    """A case's random inputs. They are made on the CPU, so every card gets the same."""

    def __init__(self, name: str, dtype: str, device: Device) -> None:
        self.dtype, self.on_cpu = DTYPES[dtype], device.arch == "cpu"
        self._generator = torch.Generator().manual_seed(zlib.crc32(f"{name} {dtype}".encode()))

    def normal(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """By default in the case's dtype."""
        return torch.randn(shape, generator=self._generator).to(dtype or self.dtype)

    def uniform(self, *shape: int) -> Tensor:
        """In fp32."""
        return torch.rand(shape, generator=self._generator)


def offsets_of(lengths: Sequence[int]) -> tuple[int, ...]:
    return (0, *accumulate(lengths))


def indices(values: Sequence[Any]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def padded(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_full((PADDING, *rows.shape[1:]), math.nan)])


def read_slots(pool: Tensor, slots: Tensor) -> Tensor:
    """Slot -1 reads zeros."""
    return torch.cat([pool, torch.zeros_like(pool[:1])])[slots.long()]


def write_slots(pool: Tensor, slots: Tensor, states: Tensor, wanted: Tensor) -> Tensor:
    """The pool after the `wanted` states have gone to their slots. Slot -1 writes nothing."""
    wanted = wanted & (slots >= 0)
    return pool.index_put((slots[wanted].long(),), states[wanted])
