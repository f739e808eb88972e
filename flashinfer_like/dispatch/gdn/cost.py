"""The time that each way to run a prefill should take, in microseconds.

The host knows only the token count, the sequence count and a hint of the longest length. It
assumes one sequence of that length, and the others half above and half below their mean.
Engines plan anew at each step, so this code shuns calls, even of `max` and `divide_up`.
"""

import math

from flashinfer_like.dispatch.gdn.routes import Route, Team
from flashinfer_like.dispatch.types import CHUNK, PrefillShape, longest_tokens


def fix_up_rows(shape: PrefillShape, route: Route) -> int:
    """A slice's rows with no V split: 16 if the long sequences' slices then still go at once."""
    long = shape.tokens // shape.max_seqlen if shape.max_seqlen > 0 else shape.tokens
    long = long if long < shape.sequences else shape.sequences
    return 16 if (long or 1) * route.state_rows // 16 <= route.sms else 32


def segments(chunks: int, segment: int, first_share: float) -> tuple[int, int, int]:
    """The first segment's chunks, the count of the middle ones, and their chunks."""
    length = math.ceil(chunks / ((chunks - 1) // segment + first_share))
    first = math.ceil(length * first_share) if chunks > 2 else 1
    return first, (chunks - first - 1) // length, length


class Batch:
    """The sequences that are assumed for a shape."""

    def __init__(self, shape: PrefillShape, route: Route) -> None:
        tokens, longest = shape.tokens, longest_tokens(shape)
        others = shape.sequences - 1 if shape.sequences <= tokens else tokens
        self.shape, self.sequences = shape, 1
        self.longest = self.chunks = (longest - 1) // CHUNK + 1
        self.lengths = [(1, self.longest)]  # sequence counts and their chunks, the longest first
        if others > 0:
            self.sequences += others
            mean, half = -((longest - tokens) // others), others // 2
            spread = mean // 2 if mean // 2 < longest - mean else longest - mean
            for count, length in (half, mean + spread), (others % 2, mean), (half, mean - spread):
                if count:
                    chunks = (length - 1) // CHUNK + 1 if length > 0 else 1
                    self.lengths.append((count, chunks))
                    self.chunks += count * chunks
        states = shape.sequences * route.state_rows * shape.key_dim
        self.bytes = tokens * route.token_bytes + states * shape.state_bytes
        self.transfer = self.bytes / route.tuning.bytes_per_us
        # Equal lengths show how the jobs will fall, so further choices can save the hand-overs.
        self.equal = route.hopper and 0 < tokens == shape.sequences * shape.max_seqlen

    def estimate(self, team: Team, segment: int, hands_over: bool) -> float:
        """The time for the `Choice` with these fields."""
        route, tuning, job, output = team.route, team.route.tuning, team.job, team.output
        first_jobs, last_jobs = [], []
        first_chunks = fix_ups = steps = 0
        for sequences, chunks in self.lengths:
            count = sequences * team.jobs
            if not 0 < segment < chunks:
                last_jobs.append((count, job + chunks * output))
                continue
            first, middle, length = segments(chunks, segment, team.first_share)
            first_chunks += sequences * first
            first_jobs.append((count, job + first * output))
            last_jobs.append((count, job + (chunks - first - middle * length) * output))
            if middle:
                summaries = route.summary_jobs * count * middle
                first_jobs.append((summaries, job + length * team.summary))
                last_jobs.append((count * middle, job + length * output))
                fix_ups += sequences * middle
                steps = middle if middle > steps else steps
        first_bytes = first_chunks * CHUNK * route.token_bytes
        time = tuning.launch + _round_time(last_jobs, self.bytes - first_bytes, team, hands_over)
        if not segment:
            return time - tuning.direct_saving * (self.shape.sequences <= team.direct_sequences)
        time += _round_time(first_jobs, first_bytes, team, hands_over) + tuning.cp_rounds
        rows = 16 if team.split or not steps else fix_up_rows(self.shape, route)
        even = fix_ups * route.state_rows / rows / route.sms
        return time + (steps if steps > even else even) * rows * tuning.fix_up_row


def _round_time(jobs: list[tuple[int, float]], moved: int, team: Team, hands_over: bool) -> float:
    """When the last of `jobs`, pairs of a count and a time, ends, and all bytes have `moved`."""
    tuning, teams = team.route.tuning, team.count
    total, work, longest, transfer = 0, 0.0, 0.0, moved / tuning.bytes_per_us
    for count, time in jobs:
        total += count
        work += count * time
        longest = time if time > longest else longest
    slowed = longest + tuning.contention * (transfer if longest > transfer else longest)
    if total <= teams:
        return slowed if slowed > transfer else transfer
    share = even = work / teams
    if longest > even:  # Such jobs keep a team to themselves.
        work = 0.0
        for count, time in jobs:
            if time > even:
                teams -= count
            else:
                work += count * time
        share = work / (teams or 1)
    if not hands_over:
        times = sorted([time for _, time in jobs if time <= even]) or [longest]
        alike = times[-1] < 1.25 * times[0]
        share = math.ceil(share / times[-1]) * times[-1] if alike else share + longest / 2
    share = (share if share > transfer else transfer) + tuning.hand_over * hands_over
    return share if share > slowed else slowed
