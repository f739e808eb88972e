"""Chooses the plan for per-channel gates: the split of V, and the cuts."""

import math
from dataclasses import replace

from flashinfer_like.dispatch import limits, types, winners
from flashinfer_like.dispatch.entries import KdaWinner
from flashinfer_like.dispatch.kda.tiling import LaunchArgs as LaunchArgs
from flashinfer_like.dispatch.kda.tiling import Tiling
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillPlan, PrefillShape, UseCp

KEY_DIMS, VALUE_DIMS = (64, 128), (64, 128, 256)
BLOCK_ROWS = (128, 64, 32)  # of a state, that one block may keep
_MOST_CUT_BYTES = 22 * 2**20  # of the states at the cuts, and as much for their transitions


def check_sizes(device: Device, key_dim: int, value_dim: int) -> None:
    """Refuse head sizes that GDN may have on a GPU, and these rules may not."""
    if device.arch != "cpu" and not (key_dim in KEY_DIMS and value_dim in VALUE_DIMS):
        raise ValueError(
            f"k and v have head sizes {key_dim} and {value_dim}; with per-channel "
            "gates CUDA supports 64 or 128 for k, and 64, 128 or 256 for v"
        )


def check_call(
    shape: PrefillShape, device: Device, use_cp: UseCp, cp_chunk_len: int | None
) -> None:
    """Refuse a call, forward or backward, that lies outside the stated limits."""
    q, k, v, heads = shape.q_heads, shape.k_heads, shape.v_heads, shape.heads
    limits.check_processors(device)
    limits.check_counts(shape)
    limits.check_route(use_cp, cp_chunk_len)
    # Unlike GDN's, these keys may be as many as the larger count too.
    limits.check_heads(q, min(q, v) if k == heads else k, v)
    check_sizes(device, shape.key_dim, shape.value_dim)
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    if device.arch != "cpu":
        limits.check_cuda_size(shape, heads)


def allowed_rows(value_dim: int, device: Device) -> list[int]:
    """The rows of a state that a block may keep. The planner, winners and the tuner all obey it."""
    fewest = 64 if device.arch == "sm_90a" else 0  # for wgmma
    return [rows for rows in BLOCK_ROWS if fewest <= rows <= value_dim]


def can_cut(shape: PrefillShape) -> bool:
    return shape.value_dim >= shape.key_dim  # Otherwise M would have more rows than a block.


def _most_cuts(shape: PrefillShape) -> int:
    return _MOST_CUT_BYTES // (4 * shape.heads * shape.value_dim * shape.key_dim)


def candidates(shape: PrefillShape, device: Device, write_gate: bool) -> list[KdaWinner]:
    """For the tuner: all that `plan_kda` chooses among with `use_cp="auto"`."""
    sizes = shape.key_dim, shape.value_dim, shape.dtype, device, write_gate
    use_cp: UseCp = "auto" if can_cut(shape) else False
    return [
        KdaWinner(rows, winners.count_segments(shape, segment))
        for rows in allowed_rows(shape.value_dim, device)
        for segment in Tiling(*sizes, rows).segments(shape, use_cp, _most_cuts(shape))
    ]


def _tuned(shape: PrefillShape, device: Device, rule: str, use_cp: UseCp) -> tuple[int, int] | None:
    """The rows and the segment of this call's winner, if the kernel and `use_cp` allow them."""
    winner = winners.look_up(shape, device, rule)
    if not isinstance(winner, KdaWinner):
        return None
    rows, segment = winner.block_rows, winners.segment_length(shape, winner.segments)
    fits = rows in allowed_rows(shape.value_dim, device) and use_cp in ("auto", segment > 0)
    return (rows, types.fit_segment(shape, segment, _most_cuts(shape))) if fits else None


def plan_kda(
    shape: PrefillShape,
    device: Device,
    write_gate: bool,
    use_cp: UseCp = False,
    cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
    erase_gate: bool = False,
) -> PrefillPlan:
    """Choose the module and tiling, or raise if the call lies outside the stated limits.

    A call with either of GDN-2's gates follows that rule's winners, and any other follows KDA's.
    """
    check_call(shape, device, use_cp, cp_chunk_len)
    if device.arch == "cpu":
        return types.cpu_prefill("kda_prefill_cpu", device)
    if batch_invariant or not can_cut(shape):
        use_cp = False
    sizes = shape.key_dim, shape.value_dim, shape.dtype, device, write_gate
    if device.winners and not (cp_chunk_len or device.pick):
        rule = "gdn2" if write_gate or erase_gate else "kda"
        if tuned := _tuned(shape, device, rule, use_cp):
            rows, segment = tuned
            return replace(Tiling(*sizes, rows).plan(shape, segment, use_cp, False), tuned=True)
    fixed = [cp_chunk_len // CHUNK] if use_cp and cp_chunk_len else None
    least, heights = math.inf, allowed_rows(shape.value_dim, device)
    for rows in [device.pick(heights)] if device.pick else heights:
        tiling = Tiling(*sizes, rows)
        for segment in fixed or tiling.segments(shape, use_cp, _most_cuts(shape)):
            if (time := tiling.time(shape, segment)) < least:
                best, least = (tiling, segment), time
    return best[0].plan(shape, best[1], use_cp, bool(cp_chunk_len))
