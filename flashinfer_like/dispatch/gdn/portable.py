"""Plans for the portable kernel, which serves every card and head size.

A block takes at most 128 rows of a state, or 64 if K is above 128, so a head may need several SMs.
The cost model sees those as one, and its V split halves their rows once more.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import limits, types
from flashinfer_like.dispatch.gdn import routes
from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import Device, PrefillPlan, PrefillShape, Stage, divide_up

MODULE = "gdn_prefill_portable"
_WARP_ROWS = 16
_HELPER_WARPS = 4
_FIX_UP_THREADS = 256
_MOST_CUT_BYTES = 32 * 2**20  # of the states at the cuts, and as much for their transitions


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


def _key_class(shape: PrefillShape) -> int:
    return 128 if shape.key_dim <= 128 else 256


def variant_for(shape: PrefillShape) -> str:
    """Of the prefill, and of its backward pass."""
    return f"{shape.dtype}_k{_key_class(shape)}"


class Route(routes.Route):
    """The plain route is one launch, and the CP route is three."""

    def __init__(self, shape: PrefillShape, device: Device, cp: bool) -> None:
        most_warps = 1024 // _key_class(shape)
        rows = types.state_rows(shape, cp)
        self.warps, self.state_bytes = rows // _WARP_ROWS, rows * shape.key_dim * 4
        self.hand_over_bytes = types.hand_over_bytes(self.state_bytes, rows)
        self.halvings = (divide_up(self.warps, most_warps) - 1).bit_length()
        self.variant = variant_for(shape)
        self.threads = 32 * (most_warps + _HELPER_WARPS)
        self.crew = shape.heads * shape.value_dim // _WARP_ROWS
        self.most_crews = device.processors // self.crew
        arch = device.planned_arch()
        self.card_arguments = limits.SHARED_BYTES[arch], limits.overlaps_launches(device)
        places = max(device.processors >> self.halvings, 1)  # for heads, side by side
        tuning = self._scale(device.tuning.portable, shape.key_dim / 128)
        super().__init__(shape, cp, places, tuning, _MOST_CUT_BYTES // self.state_bytes)

    def _scale(self, figures: PrefillTuning, width: float) -> PrefillTuning:
        """The table is for K = 128, with eight state warps and with four. Fewer save nothing."""

        def time(eight: float, four: float, splits: int) -> float:
            warps = divide_up(self.warps, 1 << self.halvings + splits)
            return (four + (eight - four) * max(warps / 4 - 1, 0)) * (0.25 + 0.75 * width)

        times = {
            prefix + name: time(getattr(figures, name), getattr(figures, f"split_{name}"), splits)
            for name in ("job", "output_chunk", "summary_chunk")
            for splits, prefix in enumerate(("", "split_"))
        }
        return replace(figures, fix_up_row=figures.fix_up_row * max(width**2, 1), **times)  # type: ignore[arg-type]

    def build(self, shape: PrefillShape, choice: routes.Choice, even_segments: bool) -> PrefillPlan:
        heads, split, segment, *_ = choice
        cuts, places, shortest, weights = self.sharing(shape, choice)
        rounds, blocks = 3 if self.cp else 1, places << self.halvings
        crews = types.fix_up_crews(shape, cuts, self.most_crews)
        given = rounds, blocks, heads, self.halvings + split, segment, even_segments, crews
        arguments = LaunchArgs._make((*given, shortest, *weights, *self.card_arguments))
        workspace = 2 * cuts * self.heads * self.state_bytes
        workspace += shortest and blocks * self.hand_over_bytes
        stages = _stages(blocks, self.threads, self.cp * crews * self.crew)
        return PrefillPlan(MODULE, self.variant, self.name, stages, workspace, arguments)


@lru_cache(maxsize=256)
def _stages(blocks: int, threads: int, fix_up_blocks: int) -> tuple[Stage, ...]:
    first = "T precompute", "MN precompute" if fix_up_blocks else "prefill"
    stages = tuple(Stage(name, 0, (blocks,), threads) for name in first)
    if not fix_up_blocks:
        return stages
    fix_up = Stage("state fix-up", 1, (fix_up_blocks,), _FIX_UP_THREADS)
    return (*stages, fix_up, Stage("CP prefill", 2, (blocks,), threads))
