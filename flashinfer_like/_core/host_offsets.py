"""Reading `cu_seqlens_cpu`, the caller's host copy of the offsets."""

import ctypes
from array import array
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from operator import sub
from typing import NamedTuple

import torch

from flashinfer_like._core import boundary

HostOffsets = Sequence[int] | torch.Tensor
_TYPE_CODES = {torch.int32: "i", torch.int64: "q"}


class Summary(NamedTuple):
    """What planning and checking need from the offsets."""

    sequences: int
    end: int
    longest: int


def summarise(offsets: HostOffsets) -> Summary:
    """Check and summarise the offsets.

    Every layer of a model passes the same ones, up to a thousand of them, so the result is
    memoised by their values: for a tensor, by its raw bytes, which are far quicker than a list.
    """
    if isinstance(offsets, torch.Tensor):
        if (
            not boundary.is_plain("cu_seqlens_cpu", offsets)
            or not offsets.is_cpu
            or offsets.ndim != 1
        ):
            raise ValueError(
                f"cu_seqlens_cpu has shape {list(offsets.shape)} on {offsets.device}; "
                "it must be one-dimensional and on the CPU"
            )
        code = _TYPE_CODES.get(offsets.dtype)
        if code and offsets.is_contiguous():
            return _summarise_bytes(ctypes.string_at(offsets.data_ptr(), offsets.nbytes), code)
        offsets = offsets.tolist()
    try:
        return _summarise_values(tuple(offsets))
    except TypeError:
        raise TypeError(
            f"cu_seqlens_cpu is {offsets!r:.60}; it must be an integer tensor or a sequence of ints"
        ) from None


@lru_cache(maxsize=16)
def _summarise_bytes(raw: bytes, code: str) -> Summary:
    return _measure(array(code, raw))


@lru_cache(maxsize=16)
def _summarise_values(values: tuple[int, ...]) -> Summary:
    if not all(issubclass(kind, Integral) for kind in set(map(type, values))):
        raise TypeError
    return _measure(values)


def _measure(offsets: Sequence[int]) -> Summary:
    lengths = list(map(sub, offsets[1:], offsets))
    if not offsets or offsets[0] < 0 or min(lengths, default=0) < 0:
        raise ValueError(
            f"cu_seqlens_cpu is {list(offsets)!r:.60}; it must hold at least one offset, "
            "start at 0 or above and never fall"
        )
    return Summary(len(lengths), int(offsets[-1]), int(max(lengths, default=0)))
