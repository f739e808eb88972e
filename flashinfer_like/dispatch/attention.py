"""The plan for attention. The device orders the work itself, so no length is needed here."""

from dataclasses import dataclass
from typing import NamedTuple

from flashinfer_like.dispatch.types import CpuArgs, Device, quick_init

MAX_COUNT = 2**30  # of tokens, and of strips
MAX_HEAD_SIZE = 256
STRIP = 64  # queries of one head
_RECORD_BYTES = 32  # of the schedule, and of each sequence's entry in it


@quick_init
@dataclass(frozen=True)
class AttentionShape:
    """All that the host knows about the size of an attention call."""

    q_tokens: int
    k_tokens: int
    sequences: int
    heads: int  # of q and the output
    kv_heads: int
    head_dim: int
    dtype: str  # "bf16", "fp16" or "fp32"


@quick_init
@dataclass(frozen=True)
class AttentionPlan:
    """Which payload module runs an attention call, and how."""

    module: str
    variant: str
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments


class LaunchArgs(NamedTuple):
    """The CUDA launchers' trailing arguments."""

    blocks: int  # persistent ones
    section_bytes: int  # of K and V, that they work on together


def plan_attention(shape: AttentionShape, device: Device) -> AttentionPlan:
    """Choose the module and its tiles, or raise if the call lies outside the stated limits."""
    _check(shape)
    if device.arch == "cpu":
        return AttentionPlan("attention_cpu", "default", 0, CpuArgs(device.processors))
    strips = (shape.q_tokens // STRIP + shape.sequences) * shape.heads
    figures = device.tuning.attention
    if shape.head_dim % 8:
        raise ValueError(f"q has head size {shape.head_dim}; on CUDA it must be a multiple of 8")
    if strips > MAX_COUNT:
        raise ValueError(
            f"the call has {shape.q_tokens} queries, {shape.sequences} sequences and "
            f"{shape.heads} heads; CUDA supports (queries / {STRIP} + sequences) * heads up to "
            f"{MAX_COUNT}, so split the batch"
        )
    module, variant = "attention_generic", "default"
    blocks = device.processors * figures.generic_blocks
    for queries, keys, head_dim in figures.tiles:
        if head_dim >= shape.head_dim and shape.dtype != "fp32":
            module, variant = "attention_hopper", f"{shape.dtype}_{queries}x{keys}x{head_dim}"
            blocks = device.processors
            break
    launch_args = LaunchArgs(max(min(blocks, strips), 1), figures.section_bytes)
    return AttentionPlan(module, variant, _RECORD_BYTES * (shape.sequences + 1), launch_args)


def _check(shape: AttentionShape) -> None:
    if min(shape.heads, shape.kv_heads) < 1 or shape.heads % shape.kv_heads:
        raise ValueError(
            f"q has {shape.heads} heads, and k and v have {shape.kv_heads}; "
            "q must have a whole multiple of theirs, and at least one"
        )
    if not 1 <= shape.head_dim <= MAX_HEAD_SIZE:
        raise ValueError(f"q has head size {shape.head_dim}; 1 to {MAX_HEAD_SIZE} are supported")
    for name, tokens in (("q", shape.q_tokens), ("k", shape.k_tokens)):
        if tokens > MAX_COUNT:
            raise ValueError(f"{name} has {tokens} tokens; up to {MAX_COUNT} are supported")
