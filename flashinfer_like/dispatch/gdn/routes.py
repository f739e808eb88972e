"""The ways to run a prefill on a GPU, as far as a model's heads and a card decide them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import (
    CHUNK,
    PrefillPlan,
    PrefillShape,
    divisible,
    fit_segment,
    most_cuts,
)

_MOST_DIRECT_SEQUENCES = 32


class Choice(NamedTuple):
    """One way to spread a prefill over the SMs."""

    team_heads: int  # heads that walk a sequence side by side, sharing q and k through L2
    split_values: bool  # two SMs take half of V each
    segment_chunks: int  # longer sequences are cut; 0 on the plain route
    hands_over: bool = True  # a job may be divided between two teams
    is_open: bool = False  # the device may split V, and make the segments longer or drop them


class Route(ABC):
    """A kernel's plain or CP route, for every batch with the heads and head sizes of `shape`."""

    hopper = False  # Only that kernel has choices with no hand-overs, wide teams or open cuts.
    summary_jobs = 2  # for M and N of a segment

    def __init__(
        self, shape: PrefillShape, cp: bool, sms: int, tuning: PrefillTuning, most_cut_states: int
    ) -> None:
        self.cp, self.name, self.sms, self.tuning = cp, "cp" if cp else "plain", sms, tuning
        self.heads, self.most_cuts = shape.heads, most_cut_states // shape.heads
        self.state_rows = self.heads * shape.value_dim
        rows = shape.q_heads + shape.k_heads + shape.v_heads + self.heads
        self.token_bytes = 2 * shape.key_dim * rows
        self.teams = [Team(self, self.heads // shape.k_heads, s) for s in (False, True)[:sms]]

    @abstractmethod
    def build(self, shape: PrefillShape, choice: Choice, even_segments: bool) -> PrefillPlan:
        """The plan that carries out one choice."""

    def within_workspace(self, shape: PrefillShape, segment_chunks: int) -> int:
        """The same or a longer segment."""
        return fit_segment(shape, segment_chunks, self.most_cuts)

    def sharing(self, shape: PrefillShape, choice: Choice) -> tuple[int, int, int, tuple[int, ...]]:
        """The most cuts, the SMs at work, the shortest part of a job or 0, and the weights."""
        heads, split, segment, hands_over, _ = choice
        cuts, teams = segment and most_cuts(shape, segment), self.sms // (heads << split)
        crowded = (shape.sequences + self.summary_jobs * cuts) * self.heads > teams * heads
        shortest = self.tuning.shortest_part
        shortest *= hands_over and crowded and divisible(shape, shortest)
        large = (shape.tokens // CHUNK + shape.sequences) * self.heads > 2**22
        return cuts, teams * heads << split, shortest, self.teams[split].weights[large]


class Team:
    """A route's largest team that keeps each `group` of heads with one key together."""

    def __init__(self, route: Route, group: int, split: bool) -> None:
        self.route, self.split, places = route, split, route.sms >> split
        # Where memory sets the pace, it is quicker to read all heads of a token together.
        transfer = CHUNK * route.token_bytes / route.heads * places / route.tuning.bytes_per_us
        wide = route.hopper and transfer > 1.4 * route.tuning.output_chunk
        self.heads = max(
            size
            for size in range(1, max(places, 1) + 1)
            if route.heads % size == 0 and (size % group == 0 or group % size == 0)
            if size <= route.tuning.team_heads or (wide and places % size < places / 25)
        )
        self.count, self.jobs = places // self.heads, route.heads // self.heads  # for a sequence
        self.load = self.jobs / self.count
        self.direct_sequences = min(self.count // self.jobs, _MOST_DIRECT_SEQUENCES)
        # One more segment than SMs per head fills the card, since the first is done early.
        self.most_segments = places // route.heads + 2
        # Microseconds for a job's state traffic, a chunk with outputs, and a summary's chunk.
        names = "job", "output_chunk", "summary_chunk", "job_weight"
        figures: list[float] = [getattr(route.tuning, "split_" * split + name) for name in names]
        self.job, self.output, self.summary, weight = figures
        # The device weighs those three in 32-bit sums, so a large batch needs the smaller unit.
        self.weights = [
            (min(round(unit * weight), 23 * unit // 8), unit, max(min(summary, unit), 1))
            for unit, summary in ((u, round(u * self.summary / self.output)) for u in (64, 8))
        ]
        # A first segment is shorter than the others by this ratio, as in scheduler/sequences.cuh.
        self.first_share = self.weights[0][2] / 64 if route.hopper else 1.0
