"""From inputs of shape [B, T, ...] to the packed rows that a prefill takes."""

import torch
from torch import Tensor

from flashinfer_like._core.boundary import is_plain


def check_rank(name: str, tensor: Tensor, q: Tensor, rank: int = 4) -> None:
    """Refuse what merging the batch and token dimensions would hide."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
    if tensor.ndim != rank or tensor.shape[:2] != q.shape[:2]:
        wanted = "[B, T, heads, head size]" if rank == 4 else "[B, T, H]"
        shape = list(tensor.shape)
        raise ValueError(f"{name} has shape {shape}; it must be {wanted}, with q's B and T")


def merge(
    cu_seqlens: Tensor | None, by_head: tuple[str, ...] = ("beta",), **tensors: Tensor
) -> tuple[list[Tensor], Tensor | None]:
    """The tensors' rows, and their offsets. Those named in `by_head` have no axis of channels."""
    q = tensors["q"]
    for name, tensor in tensors.items():
        check_rank(name, tensor, q, 3 if name in by_head else 4)
        if q.shape[0] != 1 and not tensor.is_contiguous():  # Merging may copy.
            is_plain(name, tensor)
    batch, length = q.shape[:2]
    if cu_seqlens is not None and batch != 1:
        raise ValueError(f"q has a batch of {batch}; with cu_seqlens it must be 1")
    offsets = cu_seqlens if batch == 1 else torch.arange(batch + 1, device=q.device) * length
    return [tensor.flatten(0, 1) for tensor in tensors.values()], offsets


def merge_output(output: Tensor | None, v: Tensor) -> Tensor | None:
    """The same for a tensor that is written, which must not be copied."""
    if output is None:
        return None
    check_rank("output", output, v)
    batch, length = output.shape[:2]
    if batch > 1 and length > 1 and output.stride(0) != length * output.stride(1):
        raise ValueError(
            "output has gaps between its sequences; a prefill needs evenly spaced rows"
        )
    return output.flatten(0, 1)
