"""The shapes that the backends serve. Anything else is refused before a plan is made."""

from typing import Protocol

from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, UseCp

# A chunk that starts at the last token must still end inside a signed 32-bit coordinate.
MAX_TOKENS = 2**31 - 2 * CHUNK - 1
MAX_CUDA_CHUNK_HEADS = 2**25
MAX_CPU_HEAD_SIZE = 256
HOPPER_HEAD_SIZE = 128
CUDA_HEAD_SIZES = range(32, 257, 32)
# The architectures with their own plans, and the most shared memory that a block may have on each.
SHARED_BYTES = {
    "sm_80": 163 * 1024,
    "sm_86": 99 * 1024,
    "sm_89": 99 * 1024,
    "sm_90a": 227 * 1024,
    "sm_100a": 227 * 1024,
    "sm_103a": 227 * 1024,
    "sm_120": 99 * 1024,
    "sm_121": 99 * 1024,
}


class Formats(Protocol):
    """The part of a shape that decides which kernels can take it."""

    @property
    def dtype(self) -> str: ...
    @property
    def key_dim(self) -> int: ...
    @property
    def value_dim(self) -> int: ...


def check_shape(shape: PrefillShape) -> None:
    """Refuse a shape that no backend serves."""
    for name in ("tokens", "sequences"):
        if not 0 <= (count := getattr(shape, name)) <= MAX_TOKENS:
            raise ValueError(f"the call has {count} {name}; 0 to {MAX_TOKENS} are supported")
    q, k, v = shape.q_heads, shape.k_heads, shape.v_heads
    if min(q, k, v) < 1 or k != min(q, v) or shape.heads % k:
        raise ValueError(
            f"q, k and v have {q}, {k} and {v} heads; k must have as many as q or as v, "
            "at least one, and the third count must be a whole multiple of that"
        )


def check_route(use_cp: UseCp, cp_chunk_len: int | None) -> None:
    """Refuse a request for a route that does not exist."""
    if use_cp not in ("auto", True, False):
        raise ValueError(f"use_cp is {use_cp!r}; it must be 'auto', True or False")
    if cp_chunk_len is not None and (not 0 < cp_chunk_len <= MAX_TOKENS or cp_chunk_len % CHUNK):
        raise ValueError(
            f"_cp_chunk_len is {cp_chunk_len}; it must be a positive multiple of {CHUNK} "
            f"below {MAX_TOKENS}"
        )


def check_cpu(shape: Formats) -> None:
    """Refuse a shape that the CPU backend does not serve."""
    if shape.dtype not in ("bf16", "fp16", "fp32"):
        raise TypeError(f"q, k and v are {shape.dtype}; the CPU supports bf16, fp16 and fp32")
    if not all(1 <= size <= MAX_CPU_HEAD_SIZE for size in (shape.key_dim, shape.value_dim)):
        raise ValueError(
            f"k and v have head sizes {shape.key_dim} and {shape.value_dim}; "
            f"the CPU supports 1 to {MAX_CPU_HEAD_SIZE}"
        )


def check_cuda_formats(shape: Formats, device: Device) -> None:
    """Refuse a dtype, a head size or a card that has no CUDA kernel."""
    device.planned_arch()
    if shape.dtype not in ("bf16", "fp16"):
        raise TypeError(f"q, k and v are {shape.dtype}; CUDA supports bf16 and fp16")
    if shape.key_dim not in CUDA_HEAD_SIZES or shape.value_dim not in CUDA_HEAD_SIZES:
        raise ValueError(
            f"k and v have head sizes {shape.key_dim} and {shape.value_dim}; "
            "CUDA supports the multiples of 32 up to 256"
        )


def suits_hopper(shape: Formats, device: Device) -> bool:
    """Whether the Hopper kernel can take this call. The portable one takes the rest."""
    return device.arch == "sm_90a" and shape.key_dim == shape.value_dim == HOPPER_HEAD_SIZE


def check_cuda(shape: PrefillShape, device: Device) -> None:
    """Refuse a shape or a card that the CUDA backend does not serve."""
    check_cuda_formats(shape, device)
    if (shape.tokens // CHUNK + shape.sequences) * shape.heads > MAX_CUDA_CHUNK_HEADS:
        raise ValueError(
            f"the call has {shape.tokens} tokens, {shape.sequences} sequences and {shape.heads} "
            f"heads; CUDA supports (tokens / {CHUNK} + sequences) * heads up to "
            f"{MAX_CUDA_CHUNK_HEADS}, so split the batch"
        )
