"""A division of the state among blocks: their shared memory, their times and their launches."""

from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import limits, types
from flashinfer_like.dispatch.cuts import Pace
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillPlan, PrefillShape, Stage, UseCp

# As in kda/prefill/parameters.h.
_STEP, _WARPS, _MOST_SLOTS, _HEADER_BYTES, _PANEL_BYTES = 16, 16, 24, 4096, 2048
_FIX_UP_THREADS, _PROBES, _MOST_REPLAY_HEADS, _REPLAY_STATES = 256, 4, 128, 3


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
def ring(key_dim: int, rows: int, write_gate: bool, arch: str) -> tuple[int, int]:
    """The most preparers that have enough slots, and the slots."""
    slots_each = 1 if arch == "sm_90a" else 1.25  # Without wgmma the state warps hold one longer.
    slot = (1 + 3 * key_dim // 64 + types.divide_up(rows << write_gate, 64)) * _PANEL_BYTES
    space = limits.SHARED_BYTES[arch] - _HEADER_BYTES
    rings = (
        (warps, min((space - warps * _STEP * key_dim * 4) // slot, _MOST_SLOTS))
        for warps in range(1, _WARPS - rows // 16)
        if warps not in (9, 10)  # They share four schedulers, so these are slower than 8.
    )
    return max((warps, slots) for warps, slots in rings if slots >= slots_each * warps)


@lru_cache(maxsize=256)
class Tiling(Pace):
    """Blocks that keep `rows` rows of a state each, and their plans for any batch."""

    def __init__(
        self, key_dim: int, value_dim: int, dtype: str, device: Device, write_gate: bool, rows: int
    ) -> None:
        figures, team_size = device.tuning.kda, value_dim // rows
        self.replay, self.overlaps = figures.replay, limits.overlaps_launches(device)
        width, height = (1 + key_dim / 128) / 2, rows / 128
        work = (figures.prepare_chunk + figures.state_chunk * height) * width
        job, teams = figures.job * (1 + width * height) / 2, max(device.processors // team_size, 1)
        super().__init__(teams, job, max(work, figures.serial_chunk), figures)

        self.blocks = blocks = self.teams * team_size
        depths = ring(key_dim, rows, write_gate, device.planned_arch())
        split, hopper = team_size.bit_length() - 1, device.arch == "sm_90a"
        arguments = LaunchArgs(blocks, split, *depths, 0, *self.costs(), hopper)
        stages = (Stage("prefill", 0, (blocks,), 32 * _WARPS),)
        head = "kda_prefill_cuda", f"{dtype}_k{key_dim}", "plain", stages
        self.whole_jobs = PrefillPlan(*head, 0, arguments)
        workspace = blocks * types.hand_over_bytes(value_dim * key_dim * 4, value_dim)
        arguments = arguments._replace(shortest_part=figures.shortest_part)
        self.hand_overs = PrefillPlan(*head, workspace, arguments)

    def replay_pays(self, shape: PrefillShape, segment: int) -> bool:
        """Whether heads that forget would gain much more than the search for them costs others."""
        work = shape.sequences * self.job + shape.tokens / CHUNK * self.chunk
        time = shape.heads * work / self.teams + self.job + self.chunk + self.replay
        return time + self.replay < self.time(shape, segment)

    def plan(self, shape: PrefillShape, segment: int, use_cp: UseCp, fixed: bool) -> PrefillPlan:
        """With cuts, if `segment` is not 0. If `fixed`, they are all, and at its multiples."""
        replays = bool(use_cp) and not fixed and shape.heads <= _MOST_REPLAY_HEADS
        replays = replays and (use_cp is True or self.replay_pays(shape, segment))
        cuts = segment and types.most_cuts(shape, segment)
        plan = self.hand_overs if self.divides_jobs(shape, cuts) else self.whole_jobs
        if not (segment or replays):
            return plan

        crew, rounds = shape.heads * shape.value_dim // 16, 3 if segment else 1
        crews = types.fix_up_crews(shape, cuts, self.blocks // crew)
        route = rounds, segment, not fixed, crews, self.overlaps, replays
        arguments = LaunchArgs._make((*plan.launch_args[: -len(route)], *route))
        state = 4 * shape.value_dim * shape.key_dim
        workspace = plan.workspace_bytes + 2 * cuts * shape.heads * state
        if replays:  # Each team has two words too, each head one, and the call one.
            workspace += self.teams * (_REPLAY_STATES * state + 16) + 8 * (shape.heads + 1)
        stages = self._stages(shape, crews * crew * (segment > 0), replays)
        name = "cp" if segment else "plain"
        return PrefillPlan(plan.module, plan.variant, name, stages, workspace, arguments)

    def _stages(self, shape: PrefillShape, fix_ups: int, replays: bool) -> tuple[Stage, ...]:
        grid = (self.blocks,), 32 * _WARPS
        between = (fix_ups + self.teams * replays,), _FIX_UP_THREADS
        stages = (
            (replays, "probe", -1, (shape.heads,), _PROBES * shape.key_dim),
            (fix_ups, "MN precompute", 0, *grid),
            (replays, "replay", 0, *grid),
            (fix_ups, "state fix-up", 1, *between),
            (replays, "seam check", 1, *between),
            (True, "CP prefill" if fix_ups else "prefill", 2, *grid),
        )
        return tuple(
            Stage(name, launch + replays, blocks, threads)
            for runs, name, launch, blocks, threads in stages
            if runs
        )
