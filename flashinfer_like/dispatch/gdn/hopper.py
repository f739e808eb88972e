"""Plans for the Hopper kernel: the route, its blocks and its workspace."""

from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch.gdn import cost, routes
from flashinfer_like.dispatch.types import Device, PrefillPlan, PrefillShape, Stage, hand_over_bytes

MODULE = "gdn_prefill_hopper"
_THREADS = 512
_COUNTERS = 3  # of 8 bytes, before a flag and a claim for each block
_STATE_BYTES = 128 * 128 * 4
_HAND_OVER_BYTES = hand_over_bytes(_STATE_BYTES, 128)
_MOST_CUT_STATES = 512  # 64 MiB with their transitions


class LaunchArgs(NamedTuple):
    """The launcher's trailing arguments."""

    rounds: int  # of blocks, 1 or 2; one stops the CP route early, to show M and N
    blocks: int  # in a round
    team_heads: int
    split_values: bool
    segment_chunks: int  # a sequence gets a cut for each further run of so many; 0 for no cuts
    even_segments: bool  # else cut at the multiples of segment_chunks
    fix_up_rows: int  # of a state, in one slice of the fix-up
    shortest_part: int  # 0 for no hand-overs
    job_cost: int
    output_cost: int
    summary_cost: int
    device_chooses: bool  # the V split, and longer segments or none
    bytes_per_us: int  # of device memory, for that choice


class Route(routes.Route):
    """Either route is one launch."""

    hopper, summary_jobs = True, 1

    def __init__(self, shape: PrefillShape, device: Device, cp: bool) -> None:
        super().__init__(shape, cp, device.processors, device.tuning.prefill, _MOST_CUT_STATES)

    def build(self, shape: PrefillShape, choice: routes.Choice, even_segments: bool) -> PrefillPlan:
        heads, split, segment, _, is_open = choice
        cuts, blocks, shortest, weights = self.sharing(shape, choice)
        rows = 16 if split else cost.fix_up_rows(shape, self)
        given = 1 + self.cp, blocks, heads, split, segment, even_segments, rows, shortest
        workspace = workspace_bytes(blocks, cuts * self.heads, self.cp, shortest)
        last = is_open, round(self.tuning.bytes_per_us)
        stages, arguments = _stages(self.cp, blocks), LaunchArgs._make(given + weights + last)
        return PrefillPlan(MODULE, shape.dtype, self.name, stages, workspace, arguments)


def workspace_bytes(blocks: int, cut_states: int, cp: bool, shortest_part: int) -> int:
    """As payload/scheduler/checked_plan.h lays it out."""
    hand_overs = shortest_part and blocks * _HAND_OVER_BYTES
    return 2 * cut_states * _STATE_BYTES + cp * 8 * (_COUNTERS + 2 * blocks) + hand_overs


@lru_cache(maxsize=64)
def _stages(cp: bool, blocks: int) -> tuple[Stage, ...]:
    # T is never stored: each block computes it just ahead of its use.
    later = ("MN precompute", "state fix-up", "CP prefill") if cp else ("prefill",)
    return tuple(Stage(name, 0, (blocks << cp,), _THREADS) for name in ("T precompute", *later))
