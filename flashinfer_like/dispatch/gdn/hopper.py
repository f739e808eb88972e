"""Plans for the Hopper kernel: the route, its blocks and its workspace."""

from typing import NamedTuple

from flashinfer_like.dispatch.gdn import cost, winners
from flashinfer_like.dispatch.gdn.cost import Choice
from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import (
    CHUNK,
    Device,
    PrefillPlan,
    PrefillShape,
    Stage,
    UseCp,
    divisible,
)

_THREADS = 512
_COUNTERS = 3  # of 8 bytes, before a flag for each block
_STATE_BYTES = 128 * 136 * 4  # with padded rows
_FLAG_BYTES = 8 * 8
_MOST_CUT_STATES = 512  # 68 MiB with their transitions


class LaunchArgs(NamedTuple):
    """The launcher's trailing arguments."""

    rounds: int  # of blocks, 1 or 2; one stops the CP route early, to show M and N
    blocks: int  # in a round
    team_heads: int
    split_values: bool
    segment_chunks: int  # the most that a segment may have; 0 for no cuts
    even_segments: bool  # else cut at the multiples of segment_chunks
    lead_chunks: int  # by which a first segment is longer than the others
    fix_up_rows: int  # of a state, in one slice of the fix-up
    shortest_part: int  # 0 for no hand-overs
    job_cost: int
    output_cost: int
    summary_cost: int


def plan(
    shape: PrefillShape,
    device: Device,
    use_cp: UseCp,
    cp_chunk_len: int | None,
    batch_invariant: bool,
) -> PrefillPlan:
    """Among the choices that the caller allows, take the tuned one, else the lowest estimate."""
    tuning, sms = device.tuning.prefill, device.processors
    # Only cuts change a result's bits: hand-overs and the V split are exact.
    routes = (False,) if batch_invariant else (False, True) if use_cp == "auto" else (use_cp,)
    tuned = winners.tuned_choice(shape, device)
    if tuned and (tuned.segment_chunks > 0) in routes and cp_chunk_len is None:
        return build(shape, sms, tuning, _within_workspace(shape, tuned))
    allowed = [choice for cp in routes for choice in cost.choices(shape, sms, tuning, cp)]
    if cp_chunk_len is None:
        allowed += [c for cp in routes for c in cost.whole_job_choices(shape, sms, tuning, cp)]
    allowed = [_within_workspace(shape, choice) for choice in allowed]
    if cp_chunk_len and not batch_invariant:
        allowed = [choice._replace(segment_chunks=cp_chunk_len // CHUNK) for choice in allowed]
    best = device.pick(allowed) if device.pick else cost.quickest(shape, sms, tuning, allowed)
    return build(shape, sms, tuning, best, even_segments=cp_chunk_len is None)


def _within_workspace(shape: PrefillShape, choice: Choice) -> Choice:
    """The workspace covers any offsets: short segments in a large batch would take gigabytes."""
    while most_cuts(shape, choice.segment_chunks) * shape.heads > _MOST_CUT_STATES:
        choice = choice._replace(segment_chunks=2 * choice.segment_chunks)
    return choice


def most_cuts(shape: PrefillShape, segment_chunks: int) -> int:
    """No offsets give more cuts. A prefix that ends inside a chunk adds up to 63 tokens."""
    if segment_chunks == 0:
        return 0
    segment = segment_chunks * CHUNK
    cut_sequences = min(shape.sequences, shape.tokens // (segment - CHUNK + 2))
    return (shape.tokens + cut_sequences * (CHUNK - 2)) // segment


def build(
    shape: PrefillShape, sms: int, tuning: PrefillTuning, choice: Choice, even_segments: bool = True
) -> PrefillPlan:
    """The plan that carries out one choice."""
    cp = choice.segment_chunks > 0
    cuts = most_cuts(shape, choice.segment_chunks)
    most_jobs = (shape.sequences + 2 * cuts) * (shape.heads // choice.team_heads)
    teams = sms // choice.team_size
    blocks = teams * choice.team_size
    hands_over = choice.hands_over and divisible(shape, tuning.shortest_part) and most_jobs > teams
    rows = cost.fix_up_rows(shape, sms, choice)

    job, output, summary = cost.weights(shape, tuning, choice)
    arguments = LaunchArgs(
        rounds=2 if cp else 1,
        blocks=blocks,
        team_heads=choice.team_heads,
        split_values=choice.split_values,
        segment_chunks=choice.segment_chunks,
        even_segments=even_segments,
        lead_chunks=choice.lead_chunks,
        fix_up_rows=rows,
        shortest_part=tuning.shortest_part if hands_over else 0,
        job_cost=job,
        output_cost=output,
        summary_cost=summary,
    )
    workspace = 2 * cuts * shape.heads * _STATE_BYTES + cp * 8 * (_COUNTERS + blocks)
    if hands_over:
        workspace += blocks * (_STATE_BYTES + _FLAG_BYTES)

    # T is never stored: each block computes it just ahead of its use.
    later = ("MN precompute", "state fix-up", "CP prefill") if cp else ("prefill",)
    grid = (arguments.rounds * blocks,)
    stages = tuple(Stage(name, 0, grid, _THREADS) for name in ("T precompute", *later))
    route = "cp" if cp else "plain"
    return PrefillPlan("gdn_prefill_hopper", shape.dtype, route, stages, workspace, arguments)
