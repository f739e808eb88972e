"""The plan for attention. The device orders the work itself, so no length is needed here."""

from dataclasses import dataclass
from typing import NamedTuple

from flashinfer_like.dispatch import winners
from flashinfer_like.dispatch.entries import AttentionWinner, TuningKey
from flashinfer_like.dispatch.types import CHUNK, CpuArgs, Device, quick_init

MAX_COUNT = 2**30  # of tokens, and of bands
MAX_HEAD_SIZE = 256
BAND = 16  # queries of one head, and the unit of a page's size
RECORD_BYTES = 64  # of a schedule, and of each entry in it
_GENERIC_QUERIES = 64  # in a job
_MOST_WAVES = 4  # of one sequence's jobs, once its keys are split
# They only order the jobs. How keys are split may not be tuned: bits would then follow the batch.
_SECTIONS = [AttentionWinner(mib) for mib in (4, 8, 16, 32, 64)]


@quick_init
@dataclass(frozen=True)
class AttentionShape:
    """All that the host knows about the size of an attention call."""

    q_tokens: int
    k_tokens: int  # with pages, as many as one sequence may have
    sequences: int
    heads: int  # of q and the output
    kv_heads: int
    head_dim: int
    dtype: str  # "bf16", "fp16" or "fp32"
    value_dim: int | None = None  # None means head_dim
    page_size: int | None = None
    square: bool = False  # Each sequence is known to have no more keys than queries.

    @property
    def values(self) -> int:
        """The head size of v and the output."""
        return self.head_dim if self.value_dim is None else self.value_dim

    @property
    def bands(self) -> int:
        """At most."""
        return (self.q_tokens // BAND + self.sequences) * self.heads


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
    places: int  # how many blocks the card holds
    segment_keys: int  # the fewest in a part of a split sequence; 0 splits none
    spare_rows: int  # of partial results, beyond one for each query and head


def plan_attention(shape: AttentionShape, device: Device) -> AttentionPlan:
    """Choose the module and its tiles, or raise if the call lies outside the stated limits."""
    check_shape(shape, device)
    if device.arch == "cpu":
        return AttentionPlan("attention_cpu", "default", 0, CpuArgs(device.processors))
    figures = device.tuning.attention
    module, variant, queries = "attention_generic", "default", _GENERIC_QUERIES
    places = device.processors * figures.generic_blocks
    for tile in figures.tiles if shape.dtype != "fp32" else ():
        if tile.head_dim >= shape.head_dim and (tile.value_dim or tile.head_dim) >= shape.values:
            module, variant = "attention_hopper", f"{shape.dtype}_{tile.name}"
            places, queries = device.processors, tile.queries
            break

    section = figures.section_bytes
    if device.winners:
        name = "attention" if shape.page_size is None else "paged_attention"
        if winner := winners.follow(device, tuning_key(name, shape, device), lambda: _SECTIONS):
            section = winner.section_mib << 20

    rows, workspace = shape.q_tokens * shape.heads, RECORD_BYTES * (shape.sequences + 1)
    segments = min(shape.k_tokens // figures.segment_keys, _MOST_WAVES * places // shape.kv_heads)
    if shape.square or segments < 2:
        launch_args = LaunchArgs(max(min(places, shape.bands), 1), section, 0, 0, 0)
        return AttentionPlan(module, variant, workspace, launch_args)
    # A sequence that is split has no more rows than this, over all its segments.
    most = _MOST_WAVES * places * queries
    spare = min(rows * (segments - 1), most * min(shape.sequences, figures.spread_sequences))
    partial_rows = min(rows, shape.sequences * most // 2) + spare
    workspace += 16 * shape.sequences + partial_rows * 4 * (shape.values + 4)
    blocks = max(min(places, shape.bands * segments), 1)
    launch_args = LaunchArgs(blocks, section, places, figures.segment_keys, spare)
    return AttentionPlan(module, variant, workspace, launch_args)


def tuning_key(operation: str, shape: AttentionShape, device: Device, *flags: bool) -> TuningKey:
    """With pages, the host does not know how many keys there are."""
    geometry = shape.heads, shape.kv_heads, shape.head_dim, shape.values, *flags
    counts = [max(shape.q_tokens, CHUNK), shape.sequences]
    if shape.page_size is None:
        counts.append(max(shape.k_tokens, CHUNK))
    return winners.key_for(device, operation, shape.dtype, geometry, *counts)


def check_shape(shape: AttentionShape, device: Device) -> None:
    """Refuse what no kernel of this device serves."""
    if min(shape.heads, shape.kv_heads) < 1 or shape.heads % shape.kv_heads:
        raise ValueError(
            f"q has {shape.heads} heads, and k and v have {shape.kv_heads}; "
            "q must have a whole multiple of theirs, and at least one"
        )
    cuda = device.arch != "cpu"
    for name, size in (("q", shape.head_dim), ("v", shape.values)):
        if not 1 <= size <= MAX_HEAD_SIZE:
            raise ValueError(f"{name} has head size {size}; 1 to {MAX_HEAD_SIZE} are supported")
        if cuda and size % 8:
            raise ValueError(f"{name} has head size {size}; on CUDA it must be a multiple of 8")
    if (page := shape.page_size) is not None and (page % BAND or not 0 < page <= MAX_COUNT):
        raise ValueError(f"k has pages of {page} keys; they must hold a multiple of {BAND}")
    keys = "k" if shape.page_size is None else "a row of block_table"
    for name, tokens in (("q", shape.q_tokens), (keys, shape.k_tokens)):
        if tokens > MAX_COUNT:
            raise ValueError(f"{name} has {tokens} tokens; up to {MAX_COUNT} are supported")
    if cuda and shape.bands > MAX_COUNT:
        raise ValueError(
            f"the call has {shape.q_tokens} queries, {shape.sequences} sequences and "
            f"{shape.heads} heads; CUDA supports (queries / {BAND} + sequences) * heads up to "
            f"{MAX_COUNT}, so split the batch"
        )
