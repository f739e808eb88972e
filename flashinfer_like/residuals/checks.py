"""The checks on a public call. They run before anything is reshaped, and can be traced."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flashinfer_like._core import boundary
from flashinfer_like._core.checks import DTYPE_NAMES


def check_attend(blocks: Tensor, queries: Tensor) -> None:
    """Refuse arguments of `attend_blocks` that do not fit each other."""
    _check_tensors(blocks=blocks, queries=queries)
    if blocks.dim() < 2:
        raise ValueError(f"blocks has shape {list(blocks.shape)}; it must be [N, ..., D]")
    if queries.dim() != 2 or queries.shape[1] != blocks.shape[-1]:
        raise ValueError(
            f"queries has shape {list(queries.shape)}; it must be [Q, D={blocks.shape[-1]}]"
        )


def check_merge(partial: Tensor, query: Tensor, out: Tensor, lse: Tensor) -> None:
    """Refuse arguments of `merge_partial` that do not fit each other."""
    _check_tensors(partial=partial, query=query, out=out, lse=lse)
    if partial.dim() < 1:
        raise ValueError("partial has shape []; it must be [..., D]")
    _require_shape("query", query, partial.shape[-1:])
    _require_shape("out", out, partial.shape)
    _require_shape("lse", lse, partial.shape[:-1])


def _check_tensors(**tensors: Tensor) -> None:
    """The first sets the device and the dtype."""
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        boundary.is_plain(name, tensor)
        if tensor.device != (device := tensors[first].device):
            raise ValueError(f"{name} is on {tensor.device}; it must be with {first}, on {device}")
        if tensor.dtype != (dtype := torch.float32 if name == "lse" else tensors[first].dtype):
            raise TypeError(
                f"{name} has dtype {tensor.dtype}; with this {first} it must be {dtype}"
            )
        if dtype not in DTYPE_NAMES:
            raise TypeError(f"{name} has dtype {dtype}; it must be bfloat16, float16 or float32")


def _require_shape(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}; with this partial it must be {list(shape)}"
        )
