"""The ways to run a prefill on a GPU, and the time that each should take.

The host knows only the token count, the sequence count and a hint of the longest length. It
assumes one sequence of that length, and the others half above and half below their mean.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import CHUNK, PrefillShape, divide_up

_MOST_DIRECT_SEQUENCES = 32


class Choice(NamedTuple):
    """One way to spread a prefill over the SMs."""

    team_heads: int  # heads that walk a sequence side by side, sharing q and k through L2
    split_values: bool  # two SMs take half of V each
    segment_chunks: int  # longer sequences are cut; 0 on the plain route
    lead_chunks: int = 0  # by which a first segment is longer than the others
    hands_over: bool = True  # a job may be divided between two teams

    @property
    def team_size(self) -> int:
        """SMs in a team."""
        return self.team_heads * (2 if self.split_values else 1)


def team_heads(shape: PrefillShape, most: int) -> int:
    """The largest team, up to `most`, that keeps the heads of one key together."""
    group = shape.heads // shape.k_heads
    return next(
        size
        for size in range(max(most, 1), 0, -1)
        if shape.heads % size == 0 and (size % group == 0 or group % size == 0)
    )


def longest_tokens(shape: PrefillShape) -> int:
    """The hint, or the mean length if that is more: a hint below the mean is wrong."""
    return max(shape.max_seqlen, divide_up(shape.tokens, max(shape.sequences, 1)), 1)


@lru_cache(maxsize=1)
def _assumed_lengths(shape: PrefillShape) -> tuple[tuple[int, int], ...]:
    """Pairs of a sequence count and their length in chunks."""
    others = min(shape.sequences - 1, shape.tokens)
    longest = longest_tokens(shape)
    lengths = [(1, longest)]
    if others > 0:
        mean = divide_up(shape.tokens - longest, others)
        spread = min(mean // 2, longest - mean)
        lengths += [(others // 2, mean + spread), (others % 2, mean), (others // 2, mean - spread)]
    return tuple((count, max(divide_up(tokens, CHUNK), 1)) for count, tokens in lengths if count)


def choices(shape: PrefillShape, sms: int, tuning: PrefillTuning, cp: bool) -> Iterator[Choice]:
    """The choices on one route that are worth estimating."""
    lengths = _assumed_lengths(shape)
    longest = lengths[0][1]
    for split in (False, True)[: min(sms, 2)]:
        sms_per_head = 2 if split else 1
        heads = team_heads(shape, min(tuning.team_heads, sms // sms_per_head))
        if not cp:
            yield Choice(heads, split, 0)
            continue
        # One more segment than SMs per head fills the card, since the first is done early.
        filling = min(sms // (shape.heads * sms_per_head) + 2, longest)
        counts = {max(filling * eighths // 8, 1) for eighths in range(1, 9)} | {max(filling - 1, 1)}
        for count in sorted(counts):
            yield Choice(heads, split, divide_up(longest, count))


def whole_job_choices(
    shape: PrefillShape, sms: int, tuning: PrefillTuning, cp: bool
) -> Iterator[Choice]:
    """Further choices that save the hand-overs, where equal lengths show how the jobs will fall."""
    if not 0 < shape.tokens == shape.sequences * shape.max_seqlen:
        return
    for plain in choices(shape, sms, tuning, cp=False):
        if not cp:
            yield plain._replace(hands_over=False)
            continue
        # One team runs the first segment while each of the others makes an M and an N.
        teams = sms // plain.team_size // (shape.sequences * shape.heads // plain.team_heads)
        job, output, summary = job_times(tuning, plain)
        rest = divide_up(shape.max_seqlen, CHUNK) - job / output
        length = math.ceil(rest / (teams + 2 * summary / output))
        lead = round((job + 2 * summary * length) / output) - length
        if teams > 1 and 0 <= lead <= length and length > 0:
            yield plain._replace(segment_chunks=length, lead_chunks=lead, hands_over=False)


def job_times(tuning: PrefillTuning, choice: Choice) -> tuple[float, float, float]:
    """Microseconds for a job's state traffic, a chunk with outputs, and a chunk of M or N."""
    if choice.split_values:
        return tuning.split_job, tuning.split_output_chunk, tuning.split_summary_chunk
    return tuning.job, tuning.output_chunk, tuning.summary_chunk


def weights(shape: PrefillShape, tuning: PrefillTuning, choice: Choice) -> tuple[int, int, int]:
    """The integers by which the device weighs a job and its two kinds of chunk, in 32-bit sums."""
    _, output, summary = job_times(tuning, choice)
    job = tuning.split_job_weight if choice.split_values else tuning.job_weight
    unit = 64 if (shape.tokens // CHUNK + shape.sequences) * shape.heads <= 2**22 else 8
    summary_weight = max(min(round(unit * summary / output), unit), 1)
    return min(round(unit * job), 23 * unit // 8), unit, summary_weight


def fix_up_rows(shape: PrefillShape, sms: int, choice: Choice) -> int:
    """The rows of a state in one slice: 16 if the long sequences' slices then still go at once."""
    long_sequences = max(min(shape.sequences, shape.tokens // max(shape.max_seqlen, 1)), 1)
    slices = long_sequences * shape.heads * shape.value_dim // 16
    return 16 if slices <= sms or choice.split_values else 32


def _finishing_time(jobs: list[tuple[int, float]], teams: int, hand_over: float | None) -> float:
    """When the last of `jobs`, pairs of a count and a time, ends under the kernel's sharing."""
    jobs = [job for job in jobs if job[0] > 0]
    longest = max([time for _, time in jobs], default=0.0)
    if sum([count for count, _ in jobs]) <= teams:
        return longest
    share = sum([count * time for count, time in jobs]) / teams
    cheap = [job for job in jobs if job[1] <= share]
    free_teams = teams - sum([count for count, time in jobs if time > share])
    share = sum([count * time for count, time in cheap]) / max(free_teams, 1)
    if hand_over is None:
        times = [time for _, time in cheap] or [longest]
        alike = max(times) < 1.25 * min(times)
        return max(
            longest, math.ceil(share / max(times)) * max(times) if alike else share + longest / 2
        )
    return max(longest, share + hand_over)


def estimate(shape: PrefillShape, sms: int, tuning: PrefillTuning, choice: Choice) -> float:
    """Microseconds."""
    job, output, summary = job_times(tuning, choice)
    groups, teams = shape.heads // choice.team_heads, sms // choice.team_size
    hand_over = tuning.hand_over if choice.hands_over else None

    first_jobs, last_jobs = [], []
    first_tokens = fix_ups = fix_up_steps = 0
    for sequences, chunks in _assumed_lengths(shape):
        limit = choice.segment_chunks or chunks
        lead = max(min(choice.lead_chunks, chunks - limit - 1), 0)
        rest = chunks - lead
        length = divide_up(rest, divide_up(rest, limit))
        cuts = divide_up(rest, length) - 1
        count = sequences * groups
        last_jobs.append((count, job + (rest - cuts * length) * output))
        if cuts:
            first_jobs.append((count, job + (lead + length) * output))
            first_jobs.append((2 * count * (cuts - 1), job + length * summary))
            last_jobs.append((count * (cuts - 1), job + length * output))
            first_tokens += sequences * (lead + length) * CHUNK
            fix_ups += sequences * (cuts - 1)
            fix_up_steps = max(fix_up_steps, cuts - 1)

    def launch(jobs: list[tuple[int, float]], tokens: int, state_bytes: int) -> float:
        rows = tokens * (shape.q_heads + shape.k_heads + shape.v_heads + shape.heads)
        transfer = (2 * shape.key_dim * rows + state_bytes) / tuning.bytes_per_us
        return max(_finishing_time(jobs, teams, hand_over), transfer)

    states = shape.sequences * shape.heads * shape.key_dim * shape.value_dim
    time = tuning.launch + launch(
        last_jobs, shape.tokens - first_tokens, states * shape.state_bytes
    )
    if choice.segment_chunks:
        rows = fix_up_rows(shape, sms, choice)
        steps = max(fix_up_steps, fix_ups * shape.heads * shape.value_dim / rows / sms)
        time += launch(first_jobs, first_tokens, 0) + tuning.cp_rounds
        time += steps * rows * tuning.fix_up_row
    elif shape.sequences * groups <= teams and shape.sequences <= _MOST_DIRECT_SEQUENCES:
        time -= tuning.direct_saving
    return time


def quickest(shape: PrefillShape, sms: int, tuning: PrefillTuning, allowed: list[Choice]) -> Choice:
    """The first with the lowest estimate. Engines plan anew at each step, so hopeless ones are
    not estimated: no choice beats an even spread of the chunks with outputs."""
    chunks = shape.heads * sum(count * length for count, length in _assumed_lengths(shape)) / sms
    spread = chunks * tuning.output_chunk, 2 * chunks * tuning.split_output_chunk
    best, least = allowed[0], math.inf
    for choice in dict.fromkeys(allowed):
        fixed = tuning.cp_rounds if choice.segment_chunks else -tuning.direct_saving
        hopeless = tuning.launch + fixed + spread[choice.split_values] > least
        if not hopeless and (time := estimate(shape, sms, tuning, choice)) < least:
            best, least = choice, time
    return best
