"""Plans for per-channel gates: how far V is split, and how a block's shared memory is spent."""

import math
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import limits, types
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillPlan, PrefillShape, Stage

KEY_DIMS, VALUE_DIMS = (64, 128), (64, 128, 256)
BLOCK_ROWS = (128, 64, 32)  # of a state, that one block may keep
# As in kda/portable/parameters.h.
_STEP, _WARPS, _MOST_SLOTS, _HEADER_BYTES, _PANEL_BYTES = 16, 16, 24, 3072, 2048
_CHUNK_COST = 16


class LaunchArgs(NamedTuple):
    """The CUDA launcher's trailing arguments."""

    blocks: int
    split_values: int  # how many times a state's rows are halved among blocks
    preparers: int  # warps
    slots: int  # for steps that are being prepared, or wait for the state warps
    shortest_part: int  # the fewest chunks on either side of a hand-over; 0 forbids them
    job_cost: int  # of loading and storing a state
    output_cost: int  # of a chunk, in the same unit


@lru_cache(maxsize=256)
class _Tiling:
    """Blocks that keep `rows` rows of a state each, and their plans for any batch."""

    def __init__(
        self, key_dim: int, value_dim: int, dtype: str, device: Device, write_gate: bool, rows: int
    ) -> None:
        figures, team_size = device.tuning.kda, value_dim // rows
        self.teams, self.shortest = max(device.processors // team_size, 1), figures.shortest_part
        # Microseconds for a job apart from its chunks, and for a chunk.
        width, height = key_dim / 128, rows / 128
        work = (figures.prepare_chunk + figures.state_chunk * height) * width
        self.job = figures.job * (1 + width * height) / 2
        self.chunk = max(work, figures.serial_chunk)

        # The most preparers that leave some slots to the state warps, and the slots.
        slot = (1 + 3 * key_dim // 64 + types.divide_up(rows << write_gate, 64)) * _PANEL_BYTES
        space = limits.SHARED_BYTES[device.planned_arch()] - _HEADER_BYTES
        rings = (
            (warps, min((space - warps * _STEP * key_dim * 4) // slot, _MOST_SLOTS))
            for warps in range(1, _WARPS - rows // 16)
        )
        ring = max((warps, slots) for warps, slots in rings if slots >= 1.25 * warps)

        blocks = self.teams * team_size
        job_cost = min(round(_CHUNK_COST * self.job / self.chunk), _CHUNK_COST - 1)
        arguments = LaunchArgs(blocks, team_size.bit_length() - 1, *ring, 0, job_cost, _CHUNK_COST)
        stages = (Stage("prefill", 0, (blocks,), 32 * _WARPS),)
        head = "kda_prefill_cuda", f"{dtype}_k{key_dim}", "plain", stages
        self.whole_jobs = PrefillPlan(*head, 0, arguments)
        workspace = blocks * types.hand_over_bytes(value_dim * key_dim * 4, value_dim)
        arguments = arguments._replace(shortest_part=self.shortest)
        self.hand_overs = PrefillPlan(*head, workspace, arguments)


def likely_longest(tokens: int, sequences: int) -> int:
    """With no hint: the geometric mean of the least and the most that it can be."""
    return math.isqrt(tokens * types.divide_up(tokens, max(sequences, 1)))


def plan_kda(shape: PrefillShape, device: Device, write_gate: bool) -> PrefillPlan:
    """Choose the module and tiling, or raise if the call lies outside the stated limits."""
    q, k, v, heads = shape.q_heads, shape.k_heads, shape.v_heads, shape.heads
    limits.check_counts(shape)
    # Unlike GDN's, these keys may be as many as the larger count too.
    limits.check_heads(q, min(q, v) if k == heads else k, v)
    if device.arch != "cpu" and not (shape.key_dim in KEY_DIMS and shape.value_dim in VALUE_DIMS):
        raise ValueError(
            f"k and v have head sizes {shape.key_dim} and {shape.value_dim}; with per-channel "
            "gates CUDA supports 64 or 128 for k, and 64, 128 or 256 for v"
        )
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    if device.arch == "cpu":
        return types.cpu_prefill("kda_prefill_cpu", device)
    limits.check_cuda_size(shape, heads)
    heights = [rows for rows in BLOCK_ROWS if rows <= shape.value_dim]
    least = math.inf
    for rows in [device.pick(heights)] if device.pick else heights:
        tiling = _Tiling(shape.key_dim, shape.value_dim, shape.dtype, device, write_gate, rows)
        job, chunk = tiling.job, tiling.chunk
        work = heads * (shape.sequences * (job + chunk / 2) + shape.tokens / CHUNK * chunk)
        if (time := max(work / tiling.teams, job + shape.max_seqlen / CHUNK * chunk)) < least:
            best, least = tiling, time
    hands_over = shape.sequences * heads > best.teams and types.divisible(shape, best.shortest)
    return best.hand_overs if hands_over else best.whole_jobs
