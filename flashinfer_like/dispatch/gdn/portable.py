"""Plans for the portable kernel, which serves every card and head size.

A block takes at most 128 rows of a state, or 64 if K is above 128, so a head may need several SMs.
The cost model sees those as one, and its V split halves their rows once more.
"""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like.dispatch.gdn import cost, winners
from flashinfer_like.dispatch.gdn.cost import Choice
from flashinfer_like.dispatch.gdn.hopper import most_cuts
from flashinfer_like.dispatch.limits import SHARED_BYTES
from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import (
    CHUNK,
    Device,
    PrefillPlan,
    PrefillShape,
    Stage,
    UseCp,
    divide_up,
    divisible,
)

MODULE = "gdn_prefill_portable"
_WARP_ROWS = 16
_HELPER_WARPS = 4
_FIX_UP_THREADS = 256
_MOST_CUT_BYTES = 32 * 2**20  # of the states at the cuts, and as much for their transitions
_SERIAL_LAUNCHES = ("sm_80", "sm_86", "sm_89")


class LaunchArgs(NamedTuple):
    """The launcher's trailing arguments. Those with no comment are as for the Hopper kernel."""

    rounds: int  # 1 or 3, since the fix-up has its own; each is a launch
    blocks: int
    team_heads: int
    split_values: int  # how many times a state's rows are halved among blocks
    segment_chunks: int
    even_segments: bool
    fix_up_crews: int  # sequences that are fixed up at the same time
    shortest_part: int
    job_cost: int
    output_cost: int
    summary_cost: int
    shared_bytes: int  # the most that a block may have
    overlap_launches: bool


class _Route:
    """The plain or the CP route for one call."""

    def __init__(self, shape: PrefillShape, device: Device, cp: bool) -> None:
        self.shape, self.device, self.cp = shape, device, cp
        self.key_class = 128 if shape.key_dim <= 128 else 256
        self.most_warps = 1024 // self.key_class
        rows = max(shape.value_dim, shape.key_dim if cp else 0)  # M has K rows
        self.warps, self.state_bytes = rows // _WARP_ROWS, rows * shape.key_dim * 4
        self.halvings = (divide_up(self.warps, self.most_warps) - 1).bit_length()
        self.places = max(device.processors >> self.halvings, 1)  # for heads, side by side
        self.tuning = self._scale(device.tuning.portable)

    def _scale(self, figures: PrefillTuning) -> PrefillTuning:
        """The table is for K = 128, with eight state warps and with four. Fewer save nothing."""
        width = self.shape.key_dim / 128

        def time(eight: float, four: float, splits: int) -> float:
            warps = divide_up(self.warps, 1 << self.halvings + splits)
            return (four + (eight - four) * max(warps / 4 - 1, 0)) * (0.25 + 0.75 * width)

        times = {
            prefix + name: time(getattr(figures, name), getattr(figures, f"split_{name}"), splits)
            for name in ("job", "output_chunk", "summary_chunk")
            for splits, prefix in enumerate(("", "split_"))
        }
        return replace(figures, fix_up_row=figures.fix_up_row * max(width**2, 1), **times)  # type: ignore[arg-type]

    def choices(self, cp_chunk_len: int | None) -> list[Choice]:
        found = cost.choices(self.shape, self.places, self.tuning, self.cp)
        if self.cp and cp_chunk_len:
            return [choice._replace(segment_chunks=cp_chunk_len // CHUNK) for choice in found]
        return [self.within_workspace(choice) for choice in found]

    def estimate(self, choice: Choice) -> float:
        return cost.estimate(self.shape, self.places, self.tuning, choice)

    def cut_bytes(self, choice: Choice) -> int:
        return most_cuts(self.shape, choice.segment_chunks) * self.shape.heads * self.state_bytes

    def within_workspace(self, choice: Choice) -> Choice:
        while self.cut_bytes(choice) > _MOST_CUT_BYTES:
            choice = choice._replace(segment_chunks=2 * choice.segment_chunks)
        return choice

    def build(self, choice: Choice, even_segments: bool) -> PrefillPlan:
        shape, shortest = self.shape, self.tuning.shortest_part
        cuts, teams = most_cuts(shape, choice.segment_chunks), self.places // choice.team_size
        blocks = teams * choice.team_size << self.halvings
        crowded = (shape.sequences + 2 * cuts) * shape.heads > teams * choice.team_heads
        hand_overs = blocks if crowded and divisible(shape, shortest) else 0
        crew = shape.heads * shape.value_dim // _WARP_ROWS
        job, output, summary = cost.weights(shape, self.tuning, choice)
        arguments = LaunchArgs(
            rounds=3 if self.cp else 1,
            blocks=blocks,
            team_heads=choice.team_heads,
            split_values=self.halvings + choice.split_values,
            segment_chunks=choice.segment_chunks,
            even_segments=even_segments,
            fix_up_crews=max(min(shape.sequences, cuts // 2, self.device.processors // crew), 1),
            shortest_part=shortest if hand_overs else 0,
            job_cost=job,
            output_cost=output,
            summary_cost=summary,
            shared_bytes=SHARED_BYTES[self.device.planned_arch()],
            overlap_launches=self.device.planned_arch() not in _SERIAL_LAUNCHES,
        )
        workspace = 2 * self.cut_bytes(choice) + hand_overs * (self.state_bytes + 8 * self.warps)
        chunks = ((blocks,), 32 * (self.most_warps + _HELPER_WARPS))
        later = [Stage("prefill", 0, *chunks)]
        if self.cp:
            later = [
                Stage("MN precompute", 0, *chunks),
                Stage("state fix-up", 1, (arguments.fix_up_crews * crew,), _FIX_UP_THREADS),
                Stage("CP prefill", 2, *chunks),
            ]
        stages = (Stage("T precompute", 0, *chunks), *later)
        variant, route = f"{shape.dtype}_k{self.key_class}", "cp" if self.cp else "plain"
        return PrefillPlan(MODULE, variant, route, stages, workspace, arguments)


def plan(
    shape: PrefillShape,
    device: Device,
    use_cp: UseCp,
    cp_chunk_len: int | None,
    batch_invariant: bool,
) -> PrefillPlan:
    """Among the choices that the caller allows, take the tuned one, else the lowest estimate."""
    allowed = (False,) if batch_invariant else (False, True) if use_cp == "auto" else (use_cp,)
    routes = [_Route(shape, device, cp) for cp in allowed]
    if cp_chunk_len is None and (tuned := winners.tuned_choice(shape, device)):
        for route in routes:
            if route.cp == (tuned.segment_chunks > 0) and tuned.team_size <= route.places:
                return route.build(route.within_workspace(tuned), even_segments=True)
    candidates = [(route, choice) for route in routes for choice in route.choices(cp_chunk_len)]
    route, best = min(candidates, key=lambda pair: pair[0].estimate(pair[1]))
    return route.build(best, even_segments=cp_chunk_len is None)
