"""A quick estimate of a scan's time with and without cuts, where M and N are a pass each."""

import math

from flashinfer_like.dispatch import types
from flashinfer_like.dispatch.tuning import CutTuning
from flashinfer_like.dispatch.types import CHUNK, PrefillShape, UseCp

_CHUNK_COST = 16


def likely_longest(tokens: int, sequences: int) -> int:
    """With no hint: the geometric mean of the least and the most that it can be."""
    return math.isqrt(tokens * types.divide_up(tokens, max(sequences, 1)))


class Pace:
    """Teams of blocks that take `chunk` microseconds for a chunk, and `job` more for a job."""

    def __init__(self, teams: int, job: float, chunk: float, figures: CutTuning) -> None:
        self.teams, self.job, self.chunk, self.figures = teams, job, chunk, figures

    def costs(self) -> tuple[int, int, int]:
        """What the device weighs: a job, a chunk with outputs, and a chunk of M or of N."""
        job = min(round(_CHUNK_COST * self.job / self.chunk), _CHUNK_COST - 1)
        return job, _CHUNK_COST, round(_CHUNK_COST * self.figures.summary)

    def divides_jobs(self, shape: PrefillShape, cuts: int) -> bool:
        """Whether the teams should hand jobs over."""
        crowded = (shape.sequences + 2 * cuts) * shape.heads > self.teams
        return crowded and types.divisible(shape, self.figures.shortest_part)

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

    def segments(self, shape: PrefillShape, use_cp: UseCp, most_cuts: int) -> list[int]:
        """Lengths that are worth an estimate: those that fill the card, and some longer ones."""
        if not use_cp:
            return [0]
        longest = types.divide_up(shape.max_seqlen, CHUNK)
        lengths = {types.divide_up(longest, count) or 1 for count in self.segment_counts(shape)}
        fitting = (types.fit_segment(shape, length, most_cuts) for length in lengths)
        return [0] * (use_cp == "auto") + sorted(fitting)

    def segment_counts(self, shape: PrefillShape) -> tuple[int, ...]:
        """How many of those the longest sequence has. Some counts may be equal."""
        long = min(shape.tokens // max(shape.max_seqlen, 1), shape.sequences)
        places = self.teams // max(long * shape.heads, 1)
        return (
            max(places + 1, 3),
            max(places, 3),
            max((places + 3) // 2, 3),
            max(places // 4 + 2, 3),
        )
