"""Plans for per-channel gates: the split of V, the cuts, and a block's shared memory."""

import math
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import limits, types, winners
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillPlan, PrefillShape, Stage, UseCp

KEY_DIMS, VALUE_DIMS = (64, 128), (64, 128, 256)
BLOCK_ROWS = (128, 64, 32)  # of a state, that one block may keep
# As in kda/portable/parameters.h.
_STEP, _WARPS, _MOST_SLOTS, _HEADER_BYTES, _PANEL_BYTES = 16, 16, 24, 4096, 2048
_CHUNK_COST, _FIX_UP_THREADS, _PROBES, _MOST_REPLAY_HEADS = 16, 256, 4, 128
_MOST_CUT_BYTES = 32 * 2**20  # of the states at the cuts, and as much for their transitions


class LaunchArgs(NamedTuple):
    """The CUDA launcher's trailing arguments."""

    blocks: int
    split_values: int  # how many times a state's rows are halved among blocks
    preparers: int  # warps
    slots: int  # for steps that are being prepared, or wait for the state warps
    shortest_part: int  # the fewest chunks on either side of a hand-over; 0 forbids them
    job_cost: int  # of loading and storing a state
    output_cost: int  # of a chunk, in the same unit
    summary_cost: int  # of a chunk of M or of N
    hopper: bool  # The kernel uses wgmma and TMA there.
    rounds: int = 1  # or 3 with cuts; each is a launch
    segment_chunks: int = 0  # a sequence gets a cut for each further run of so many; 0 for none
    even_segments: bool = False  # else cut at the multiples of segment_chunks
    fix_up_crews: int = 1  # sequences that are fixed up at the same time
    overlap_launches: bool = False
    replays: bool = False  # the heads that forget, if the device finds any


@lru_cache(maxsize=256)
class _Tiling:
    """Blocks that keep `rows` rows of a state each, and their plans for any batch."""

    def __init__(
        self, key_dim: int, value_dim: int, dtype: str, device: Device, write_gate: bool, rows: int
    ) -> None:
        figures, team_size = device.tuning.kda, value_dim // rows
        self.figures, self.overlaps = figures, limits.overlaps_launches(device)
        self.teams, self.shortest = max(device.processors // team_size, 1), figures.shortest_part
        # Microseconds for a job apart from its chunks, and for a chunk.
        width, height = key_dim / 128, rows / 128
        work = (figures.prepare_chunk + figures.state_chunk * height) * width
        self.job = figures.job * (1 + width * height) / 2
        self.chunk = max(work, figures.serial_chunk)

        # The most preparers that have a slot each, and the slots. They share four schedulers with
        # the planner, so 9 or 10 are slower than 8.
        slot = (1 + 3 * key_dim // 64 + types.divide_up(rows << write_gate, 64)) * _PANEL_BYTES
        space = limits.SHARED_BYTES[device.planned_arch()] - _HEADER_BYTES
        rings = (
            (warps, min((space - warps * _STEP * key_dim * 4) // slot, _MOST_SLOTS))
            for warps in range(1, _WARPS - rows // 16)
            if warps not in (9, 10)
        )
        ring = max((warps, slots) for warps, slots in rings if slots >= warps)

        blocks, hopper = self.teams * team_size, device.arch == "sm_90a"
        job_cost = min(round(_CHUNK_COST * self.job / self.chunk), _CHUNK_COST - 1)
        costs = job_cost, _CHUNK_COST, round(_CHUNK_COST * figures.summary)
        arguments = LaunchArgs(blocks, team_size.bit_length() - 1, *ring, 0, *costs, hopper)
        stages = (Stage("prefill", 0, (blocks,), 32 * _WARPS),)
        head = "kda_prefill_cuda", f"{dtype}_k{key_dim}", "plain", stages
        self.whole_jobs = PrefillPlan(*head, 0, arguments)
        workspace = blocks * types.hand_over_bytes(value_dim * key_dim * 4, value_dim)
        arguments = arguments._replace(shortest_part=self.shortest)
        self.hand_overs = PrefillPlan(*head, workspace, arguments)

    def time(self, shape: PrefillShape, segment: int) -> float:
        """With as many sequences of the longest length as fit. `segment` is 0 for no cuts."""
        job, chunk, heads = self.job, self.chunk, shape.heads
        work = shape.sequences * (job + chunk / 2) + shape.tokens / CHUNK * chunk
        longest = shape.max_seqlen / CHUNK
        if not 0 < segment < longest:
            return max(heads * work / self.teams, job + longest * chunk)
        long, segments = (
            min(shape.tokens // shape.max_seqlen, shape.sequences),
            -(-longest // segment),
        )
        length = longest / segments * chunk
        summaries = 2 * (segments - 2) * (job + length * self.figures.summary)
        rounds = long * (job + length + summaries), work + long * ((segments - 2) * job - length)
        fix_up = self.figures.cuts + (segments - 2) * self.figures.fix_up_step
        shares, alone = [heads * x / self.teams for x in rounds], job + length
        return fix_up + sum(x + self.figures.hand_over if x > alone else alone for x in shares)

    def segments(self, shape: PrefillShape) -> set[int]:
        """Lengths that are worth an estimate: those that fill the card, and two longer ones."""
        longest = types.divide_up(shape.max_seqlen, CHUNK)
        long = min(shape.tokens // max(shape.max_seqlen, 1), shape.sequences)
        places = self.teams // max(long * shape.heads, 1)
        counts = places + 1, (places + 3) // 2, places // 4 + 2
        return {types.divide_up(longest, max(count, 3)) or 1 for count in counts}

    def replay_pays(self, shape: PrefillShape, segment: int) -> bool:
        """Whether heads that forget would gain much more than the search for them costs others."""
        work = shape.sequences * self.job + shape.tokens / CHUNK * self.chunk
        time = shape.heads * work / self.teams + self.job + self.chunk + self.figures.replay
        return time + self.figures.replay < self.time(shape, segment)

    def plan(self, shape: PrefillShape, segment: int, use_cp: UseCp, fixed: bool) -> PrefillPlan:
        """With cuts, if `segment` is not 0. If `fixed`, they are the only ones, at its multiples."""
        replays = bool(use_cp) and not fixed and shape.heads <= _MOST_REPLAY_HEADS
        replays = replays and (use_cp is True or self.replay_pays(shape, segment))
        cuts = segment and types.most_cuts(shape, segment)
        crowded = (shape.sequences + 2 * cuts) * shape.heads > self.teams
        plan = (
            self.hand_overs
            if crowded and types.divisible(shape, self.shortest)
            else self.whole_jobs
        )
        if not (segment or replays):
            return plan
        crew = shape.heads * shape.value_dim // 16
        given = LaunchArgs._make(plan.launch_args)
        crews = min(shape.sequences, cuts // 2, given.blocks // crew) or 1
        rounds = 3 if segment else 1
        arguments = LaunchArgs(*given[:9], rounds, segment, not fixed, crews, self.overlaps, replays)
        grid = (given.blocks,), 32 * _WARPS
        middle = (crews * crew * (segment > 0) + self.teams * replays,), _FIX_UP_THREADS
        stages = []
        if replays:
            stages += [Stage("probe", 0, (shape.heads,), _PROBES * shape.key_dim)]
            stages += [Stage("replay", 1, *grid), Stage("seam check", 2, *middle)]
        if segment:
            stages += [Stage("MN precompute", replays, *grid)]
            stages += [Stage("state fix-up", replays + 1, *middle)]
        stages += [Stage("CP prefill" if segment else "prefill", replays + 2, *grid)]
        stages.sort(key=lambda stage: stage.launch)
        workspace = plan.workspace_bytes + 2 * cuts * _state_bytes(shape)
        if replays:
            workspace += self.teams * (12 * shape.value_dim * shape.key_dim + 16) + 8 * (shape.heads + 1)
        route = "cp" if segment else "plain"
        return PrefillPlan(plan.module, plan.variant, route, tuple(stages), workspace, arguments)


def _state_bytes(shape: PrefillShape) -> int:
    return 4 * shape.heads * shape.value_dim * shape.key_dim


def likely_longest(tokens: int, sequences: int) -> int:
    """With no hint: the geometric mean of the least and the most that it can be."""
    return math.isqrt(tokens * types.divide_up(tokens, max(sequences, 1)))


def check_sizes(device: Device, key_dim: int, value_dim: int) -> None:
    """Refuse head sizes that GDN may have on a GPU, and these rules may not."""
    if device.arch != "cpu" and not (key_dim in KEY_DIMS and value_dim in VALUE_DIMS):
        raise ValueError(
            f"k and v have head sizes {key_dim} and {value_dim}; with per-channel "
            "gates CUDA supports 64 or 128 for k, and 64, 128 or 256 for v"
        )


def allowed_rows(shape: PrefillShape, device: Device) -> list[int]:
    """The rows of a state that a block may keep. The planner, winners and the tuner all obey it."""
    fewest = 64 if device.arch == "sm_90a" else 0  # for wgmma
    return [rows for rows in BLOCK_ROWS if fewest <= rows <= shape.value_dim]


def _can_cut(shape: PrefillShape) -> bool:
    return shape.value_dim >= shape.key_dim  # Otherwise M would have more rows than a block.


def _within_workspace(shape: PrefillShape, segment: int) -> int:
    return types.fit_segment(shape, segment, _MOST_CUT_BYTES // _state_bytes(shape))


def _segments(tiling: _Tiling, shape: PrefillShape, use_cp: UseCp) -> list[int]:
    """The lengths to choose among, where 0 stands for no cuts."""
    if not use_cp:
        return [0]
    fitting = (_within_workspace(shape, segment) for segment in tiling.segments(shape))
    return [0] * (use_cp == "auto") + sorted(fitting)


def candidates(shape: PrefillShape, device: Device, write_gate: bool) -> list[types.KdaWinner]:
    """For the tuner: all that `plan_kda` chooses among with `use_cp="auto"`."""
    sizes = shape.key_dim, shape.value_dim, shape.dtype, device, write_gate
    return [
        types.KdaWinner(rows, winners.count_segments(shape, segment))
        for rows in allowed_rows(shape, device)
        for segment in _segments(_Tiling(*sizes, rows), shape, _can_cut(shape) and "auto")
    ]


def _tuned(shape: PrefillShape, device: Device, rule: str, use_cp: UseCp) -> tuple[int, int] | None:
    """The rows and the segment of this call's winner, if the kernel and `use_cp` allow them."""
    winner = winners.look_up(shape, device, rule)
    if not isinstance(winner, types.KdaWinner):
        return None
    rows, segment = winner.block_rows, winners.segment_length(shape, winner.segments)
    fits = rows in allowed_rows(shape, device) and use_cp in ("auto", segment > 0)
    return (rows, _within_workspace(shape, segment)) if fits else None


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
    q, k, v, heads = shape.q_heads, shape.k_heads, shape.v_heads, shape.heads
    limits.check_processors(device)
    limits.check_counts(shape)
    limits.check_route(use_cp, cp_chunk_len)
    # Unlike GDN's, these keys may be as many as the larger count too.
    limits.check_heads(q, min(q, v) if k == heads else k, v)
    check_sizes(device, shape.key_dim, shape.value_dim)
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    if device.arch == "cpu":
        return types.cpu_prefill("kda_prefill_cpu", device)
    limits.check_cuda_size(shape, heads)
    if batch_invariant or not _can_cut(shape):
        use_cp = False
    sizes = shape.key_dim, shape.value_dim, shape.dtype, device, write_gate
    if device.winners and not (cp_chunk_len or device.pick):
        rule = "gdn2" if write_gate or erase_gate else "kda"
        if tuned := _tuned(shape, device, rule, use_cp):
            rows, segment = tuned
            return _Tiling(*sizes, rows).plan(shape, segment, use_cp, False)
    fixed = [cp_chunk_len // CHUNK] if use_cp and cp_chunk_len else None
    least, heights = math.inf, allowed_rows(shape, device)
    for rows in [device.pick(heights)] if device.pick else heights:
        tiling = _Tiling(*sizes, rows)
        for segment in fixed or _segments(tiling, shape, use_cp):
            if (time := tiling.time(shape, segment)) < least:
                best, least = (tiling, segment), time
    return best[0].plan(shape, best[1], use_cp, bool(cp_chunk_len))
