"""The plan for a backward pass by mma.sync, and the workspace of any. No hint plays a part."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from flashinfer_like.dispatch import limits, types, winners
from flashinfer_like.dispatch.cuts import Pace, likely_longest
from flashinfer_like.dispatch.entries import ScansWinner, TuningKey
from flashinfer_like.dispatch.tuning import ScanTuning
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, UseCp, divide_up

# As in delta/backward/parameters.h.
_WINDOW_BYTES, _STAGED_BYTES = 97 * 1024, 64 * 1024
_SLICE, _SUMS_PADDING, _LIST_ENTRY_BYTES = 128, 4, 16
_MOST_CUT_BYTES = 16 * 2**20  # of one scan's states at the cuts, and as much for their transitions


class LaunchArgs(NamedTuple):
    """The launchers' trailing arguments. Those with no comment are as in a prefill."""

    blocks: int  # of each scan
    split_values: int
    segment_chunks: int
    even_segments: bool
    fix_up_crews: int
    shortest_part: int
    job_cost: int
    output_cost: int
    summary_cost: int
    scan_bytes: int  # of each scan's workspace
    window_blocks: int  # 0 runs only the reverse scan
    shared_bytes: int
    overlap_launches: bool
    hopper: bool
    preparers: int = 0  # These two are for per-channel gates.
    slots: int = 0


class Choice(NamedTuple):
    """One way to spread the two scans over the SMs."""

    rows: int  # of a state, that a block keeps
    side_by_side: bool  # Each has half of the SMs. Otherwise each may have all.
    segment_chunks: int  # 0 for no cuts


def tuning_for(table: Iterable[ScanTuning], shape: PrefillShape) -> ScanTuning:
    """The first entry whose head sizes cover these."""
    return next(x for x in table if shape.key_dim <= x.key_dim and shape.value_dim <= x.value_dim)


def tuning_key(operation: str, shape: PrefillShape, device: Device, use_cp: UseCp) -> TuningKey:
    """Calls that may not be cut have winners of their own."""
    geometry, tokens = (*winners.delta_geometry(shape), bool(use_cp)), max(shape.tokens, CHUNK)
    return winners.key_for(device, operation, shape.dtype, geometry, tokens, shape.sequences)


def plan_scans(
    operation: str,
    shape: PrefillShape,
    device: Device,
    figures: ScanTuning,
    use_cp: UseCp,
    cp_chunk_len: int | None,
    reverse_only: bool = False,
) -> LaunchArgs:
    """The tuned or else the quickest choice that `use_cp` and `cp_chunk_len` allow."""
    shape = replace(shape, max_seqlen=likely_longest(shape.tokens, shape.sequences))
    fixed = cp_chunk_len // CHUNK if use_cp and cp_chunk_len else 0
    choice = None
    if device.winners and not (fixed or reverse_only):
        choice = _tuned(operation, shape, device, figures, use_cp)
    if choice is None:
        estimates = _estimates(shape, device, figures, use_cp, fixed)
        times = {x: time for x, time in estimates if not (reverse_only and x.side_by_side)}
        choice = (
            Choice(*device.pick(list(times))) if device.pick else min(times, key=times.__getitem__)
        )

    segment = choice.segment_chunks
    split, pace = _pace(shape, device, figures, choice)
    blocks, rows = pace.teams << split, types.state_rows(shape, segment > 0)
    cuts, state = segment and types.most_cuts(shape, segment), 4 * rows * shape.key_dim
    divides = pace.divides_jobs(shape, cuts)
    crews = types.fix_up_crews(shape, cuts, blocks // (shape.heads * shape.value_dim // 16))
    return LaunchArgs(
        blocks, split, segment, not fixed, crews, divides * figures.shortest_part,
        *pace.costs(),
        scan_bytes=2 * cuts * shape.heads * state
        + divides * blocks * types.hand_over_bytes(state, rows),
        window_blocks=0 if reverse_only else device.processors,
        shared_bytes=limits.SHARED_BYTES[device.planned_arch()],
        overlap_launches=limits.overlaps_launches(device),
        hopper=device.arch == "sm_90a",
    )  # fmt: skip


def _most_cuts(shape: PrefillShape) -> int:
    return _MOST_CUT_BYTES // (4 * shape.heads * types.state_rows(shape, True) * shape.key_dim)


def _tuned(
    operation: str, shape: PrefillShape, device: Device, figures: ScanTuning, use_cp: UseCp
) -> Choice | None:
    key = tuning_key(operation, shape, device, use_cp)

    def candidates() -> list[ScansWinner]:
        # The counts are those of the bucket's largest batch, so that all its batches have the same.
        tokens, sequences = key.bucket
        longest = likely_longest(tokens, sequences)
        largest = replace(shape, tokens=tokens, sequences=sequences, max_seqlen=longest)
        found = []
        for rows, _ in figures.tiles:
            for side_by_side in (False, True)[: 1 + limits.overlaps_launches(device)]:
                counts = {1} if use_cp in ("auto", False) else set()
                if use_cp:
                    pace = _pace(largest, device, figures, Choice(rows, side_by_side, 1))[1]
                    counts.update(pace.segment_counts(largest))
                found += [ScansWinner(rows, side_by_side, count) for count in sorted(counts)]
        return found

    if (winner := winners.follow(device, key, candidates)) is None:
        return None
    segment = winners.segment_length(shape, winner.segments)
    segment = types.fit_segment(shape, segment, _most_cuts(shape))
    return Choice(winner.block_rows, winner.side_by_side, segment)


def _estimates(
    shape: PrefillShape, device: Device, figures: ScanTuning, use_cp: UseCp, fixed: int
) -> Iterator[tuple[Choice, float]]:
    most_cuts = _most_cuts(shape)
    for rows, _ in figures.tiles:
        for side_by_side in (False, True)[: 1 + limits.overlaps_launches(device)]:
            paces = [
                _pace(shape, device, figures, Choice(rows, side_by_side, x))[1] for x in (0, 1)
            ]
            for segment in [fixed] if fixed else paces[1].segments(shape, use_cp, most_cuts):
                time = paces[segment > 0].time(shape, segment)
                yield (
                    Choice(rows, side_by_side, segment),
                    time * (side_by_side or 1 + figures.replay),
                )


def _pace(
    shape: PrefillShape, device: Device, figures: ScanTuning, choice: Choice
) -> tuple[int, Pace]:
    """How many times a state is halved, and one scan's teams. Its blocks come in pairs."""
    rows = types.state_rows(shape, choice.segment_chunks > 0)
    split = (divide_up(rows, choice.rows) - 1).bit_length()
    teams = device.processors >> choice.side_by_side >> split
    teams = max(teams, 1) if split else max(teams // 2 * 2, 2)
    return split, Pace(teams, figures.job, dict(figures.tiles)[choice.rows], figures)


def workspace_bytes(shape: PrefillShape, window: int, scans: int, others: Iterable[int]) -> int:
    """As delta/backward/workspace.h hands it out, for windows of `window` tokens."""
    heads, key_dim, value_dim = shape.heads, shape.key_dim, shape.value_dim
    states = (shape.tokens // window + shape.sequences) * heads * 2 * value_dim * key_dim
    # The scans' rows and space lie in the gradients, where those have room.
    copies = (shape.q_heads < heads or value_dim > key_dim) + (shape.v_heads < heads)
    parts = [states] * 2 + [shape.tokens * heads * 2 * value_dim] * copies + list(others)
    if scans > shape.tokens * shape.k_heads * 2 * key_dim:
        parts.append(scans)
    return sum(map(_aligned, parts))


def windows_workspace(shape: PrefillShape, arguments: LaunchArgs, biases: int) -> int:
    """Of a pass by mma.sync. A head has `biases` numbers in dt_bias, or 0 without raw gates."""
    windows = shape.tokens // CHUNK + shape.sequences
    shared_values = shape.value_dim * (shape.v_heads < shape.heads)
    sums_row = _SLICE * divide_up(shape.key_dim, _SLICE) + _SUMS_PADDING
    sums = 4 * CHUNK * (2 * sums_row + shared_values)
    shared = _WINDOW_BYTES + _STAGED_BYTES * (arguments.hopper and shape.key_dim <= _SLICE)
    others = (
        (windows + 1) * _LIST_ENTRY_BYTES,
        arguments.window_blocks * sums * (shared + sums > arguments.shared_bytes),
        biases and 16 * windows * divide_up(shape.heads * (biases + 1), 4),
    )
    return workspace_bytes(shape, CHUNK, 2 * _aligned(arguments.scan_bytes), others)


def _aligned(size: int) -> int:
    return 256 * divide_up(size, 256)
