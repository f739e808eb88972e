"""Plans for per-channel gates: how far V is split, and how a block's shared memory is spent."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from flashinfer_like.dispatch import limits
from flashinfer_like.dispatch.types import (
    CHUNK,
    Device,
    PrefillPlan,
    PrefillShape,
    Stage,
    cpu_prefill,
    divide_up,
    divisible,
)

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


@dataclass(frozen=True)
class _Tiling:
    """Blocks that keep `rows` rows of a state each."""

    shape: PrefillShape
    device: Device
    write_gate: bool
    rows: int

    @property
    def team_size(self) -> int:
        return self.shape.value_dim // self.rows

    @property
    def teams(self) -> int:
        return max(self.device.processors // self.team_size, 1)

    def ring(self) -> tuple[int, int]:
        """The most preparers that leave some slots to the state warps, and the slots."""
        key_dim, columns = self.shape.key_dim, self.rows * (1 + self.write_gate)
        slot_bytes = (1 + 3 * key_dim // 64 + divide_up(columns, 64)) * _PANEL_BYTES
        space = limits.SHARED_BYTES[self.device.planned_arch()] - _HEADER_BYTES
        rings = (
            (warps, min((space - warps * _STEP * key_dim * 4) // slot_bytes, _MOST_SLOTS))
            for warps in range(1, _WARPS - self.rows // 16)
        )
        return max((warps, slots) for warps, slots in rings if slots >= 1.25 * warps)

    def times(self) -> tuple[float, float]:
        """Microseconds for a job apart from its chunks, and for a chunk."""
        figures = self.device.tuning.kda
        width, height = self.shape.key_dim / 128, self.rows / 128
        work = (figures.prepare_chunk + figures.state_chunk * height) * width
        return figures.job * (1 + width * height) / 2, max(work, figures.serial_chunk)

    def estimate(self) -> float:
        shape, (job, chunk) = self.shape, self.times()
        work = shape.heads * (shape.sequences * (job + chunk / 2) + shape.tokens / CHUNK * chunk)
        return max(work / self.teams, job + shape.max_seqlen / CHUNK * chunk)


def likely_longest(tokens: int, sequences: int) -> int:
    """With no hint: the geometric mean of the least and the most that it can be."""
    return math.isqrt(tokens * divide_up(tokens, max(sequences, 1)))


def plan_kda(shape: PrefillShape, device: Device, write_gate: bool) -> PrefillPlan:
    """Choose the module and tiling, or raise if the call lies outside the stated limits."""
    _check(shape, device)
    if device.arch == "cpu":
        return cpu_prefill("kda_prefill_cpu", device)
    heights = [rows for rows in BLOCK_ROWS if rows <= shape.value_dim]
    heights = [device.pick(heights)] if device.pick else heights
    tilings = (_Tiling(shape, device, write_gate, rows) for rows in heights)
    best = min(tilings, key=_Tiling.estimate)
    blocks, (job, chunk) = best.teams * best.team_size, best.times()
    shortest = device.tuning.kda.shortest_part
    crowded = shape.sequences * shape.heads > best.teams
    hands_over = crowded and divisible(shape, shortest)
    arguments = LaunchArgs(
        blocks,
        best.team_size.bit_length() - 1,
        *best.ring(),
        shortest_part=shortest if hands_over else 0,
        job_cost=min(round(_CHUNK_COST * job / chunk), _CHUNK_COST - 1),
        output_cost=_CHUNK_COST,
    )
    # A state, and a flag for each 16 of its rows.
    workspace = hands_over * blocks * shape.value_dim // 16 * (16 * shape.key_dim * 4 + 8)
    stages = (Stage("prefill", 0, (blocks,), 32 * _WARPS),)
    variant = f"{shape.dtype}_k{shape.key_dim}"
    return PrefillPlan("kda_prefill_cuda", variant, "plain", stages, workspace, arguments)


def _check(shape: PrefillShape, device: Device) -> None:
    fewest = min(shape.q_heads, shape.v_heads)
    # Unlike GDN's, these keys may be as many as the larger count too.
    limits.check_shape(replace(shape, k_heads=fewest) if shape.k_heads == shape.heads else shape)
    if device.arch == "cpu":
        return limits.check_cpu(shape)
    if shape.key_dim not in KEY_DIMS or shape.value_dim not in VALUE_DIMS:
        raise ValueError(
            f"k and v have head sizes {shape.key_dim} and {shape.value_dim}; with per-channel "
            "gates CUDA supports 64 or 128 for k, and 64, 128 or 256 for v"
        )
    limits.check_cuda(shape, device)
