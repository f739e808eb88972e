"""The shapes that the backends serve. Anything else is refused before a plan is made."""

from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, UseCp

# A chunk that starts at the last token must still end inside a signed 32-bit coordinate.
MAX_TOKENS = 2**31 - 2 * CHUNK - 1
MAX_CUDA_CHUNK_HEADS = 2**25
CPU_HEAD_SIZES = range(1, 257)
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


def check_processors(device: Device) -> None:
    if device.processors < 1:
        raise ValueError(f"the device has {device.processors} processors; it needs at least 1")


def check_counts(shape: PrefillShape) -> None:
    """Refuse a batch that no backend serves."""
    for name, count in ("tokens", shape.tokens), ("sequences", shape.sequences):
        if not 0 <= count <= MAX_TOKENS:
            raise ValueError(f"the call has {count} {name}; 0 to {MAX_TOKENS} are supported")


def check_heads(q: int, k: int, v: int) -> None:
    """Refuse head counts that no backend serves."""
    if k < 1 or k != min(q, v) or max(q, v) % k:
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


def check_formats(dtype: str, key_dim: int, value_dim: int, device: Device) -> None:
    """Refuse a dtype, a head size or a card that has no kernel."""
    cpu = device.arch == "cpu"
    if not cpu:
        device.planned_arch()
    if dtype not in ("bf16", "fp16") and not (cpu and dtype == "fp32"):
        supported = "the CPU supports bf16, fp16 and fp32" if cpu else "CUDA supports bf16 and fp16"
        raise TypeError(f"q, k and v are {dtype}; {supported}")
    sizes = CPU_HEAD_SIZES if cpu else CUDA_HEAD_SIZES
    if key_dim not in sizes or value_dim not in sizes:
        supported = "the CPU supports 1" if cpu else "CUDA supports the multiples of 32 up"
        raise ValueError(
            f"k and v have head sizes {key_dim} and {value_dim}; {supported} to {sizes[-1]}"
        )


def suits_hopper(shape: PrefillShape, device: Device) -> bool:
    """Whether the Hopper kernel can take this call. The portable one takes the rest."""
    return device.arch == "sm_90a" and shape.key_dim == shape.value_dim == HOPPER_HEAD_SIZE


def check_cuda_size(shape: PrefillShape, heads: int) -> None:
    """Refuse a batch whose work the CUDA kernels cannot count."""
    if (shape.tokens // CHUNK + shape.sequences) * heads > MAX_CUDA_CHUNK_HEADS:
        raise ValueError(
            f"the call has {shape.tokens} tokens, {shape.sequences} sequences and {heads} "
            f"heads; CUDA supports (tokens / {CHUNK} + sequences) * heads up to "
            f"{MAX_CUDA_CHUNK_HEADS}, so split the batch"
        )


def overlaps_launches(device: Device) -> bool:
    """Whether a kernel can start before the last one ends."""
    return not device.planned_arch().startswith("sm_8")
