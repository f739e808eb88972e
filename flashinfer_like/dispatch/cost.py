"""The ways to run a prefill on a GPU, and the time that each should take.

The host knows only the token count, the sequence count and a hint of the longest length. It
assumes one sequence of that length, and the others half above and half below their mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import CHUNK, PrefillShape


class Choice(NamedTuple):
    """One way to spread a prefill over the SMs."""

    team_heads: int  # heads that walk a sequence side by side, sharing q and k through L2
    split_values: bool  # two SMs take half of V each
    segment_chunks: int  # longer sequences are cut; 0 on the plain route

    @property
    def team_size(self) -> int:
        """SMs in a team."""
        return self.team_heads * (2 if self.split_values else 1)


def divide_up(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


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


def job_times(tuning: PrefillTuning, choice: Choice) -> tuple[float, float, float]:
    """Microseconds for a job's state traffic, a chunk with outputs, and a chunk of M or N."""
    if choice.split_values:
        return tuning.split_job, tuning.split_output_chunk, tuning.split_summary_chunk
    return tuning.job, tuning.output_chunk, tuning.summary_chunk


def fix_up_rows(shape: PrefillShape, sms: int) -> int:
    """The thinnest slice of a state for a block with which the long sequences still go at once."""
    long_sequences = max(min(shape.sequences, shape.tokens // max(shape.max_seqlen, 1)), 1)
    state_rows = long_sequences * shape.heads * shape.value_dim
    return next((rows for rows in (16, 32) if state_rows // rows <= sms), 64)


def _finishing_time(jobs: list[tuple[int, float]], teams: int, hand_over: float) -> float:
    """When the last of `jobs`, pairs of a count and a time, ends under the kernel's sharing."""
    jobs = [(count, time) for count, time in jobs if count > 0]
    longest = max((time for _, time in jobs), default=0.0)
    if sum(count for count, _ in jobs) <= teams:
        return longest
    share = sum(count * time for count, time in jobs) / teams
    free_teams = teams - sum(count for count, time in jobs if time > share)
    rest = sum(count * time for count, time in jobs if time <= share)
    return max(longest, rest / max(free_teams, 1) + hand_over)


def estimate(shape: PrefillShape, sms: int, tuning: PrefillTuning, choice: Choice) -> float:
    """Microseconds."""
    job, output, summary = job_times(tuning, choice)
    groups, teams = shape.heads // choice.team_heads, sms // choice.team_size

    first_jobs, last_jobs = [], []
    first_tokens = fix_ups = fix_up_steps = 0
    for sequences, chunks in _assumed_lengths(shape):
        length = divide_up(chunks, divide_up(chunks, choice.segment_chunks or chunks))
        cuts = divide_up(chunks, length) - 1
        count = sequences * groups
        last_jobs.append((count, job + (chunks - cuts * length) * output))
        if cuts:
            first_jobs.append((count, job + length * output))
            first_jobs.append((2 * count * (cuts - 1), job + length * summary))
            last_jobs.append((count * (cuts - 1), job + length * output))
            first_tokens += sequences * length * CHUNK
            fix_ups += sequences * (cuts - 1)
            fix_up_steps = max(fix_up_steps, cuts - 1)

    def launch(jobs: list[tuple[int, float]], tokens: int, state_bytes: int) -> float:
        rows = tokens * (shape.q_heads + shape.k_heads + shape.v_heads + shape.heads)
        transfer = (2 * shape.key_dim * rows + state_bytes) / tuning.bytes_per_us
        return max(_finishing_time(jobs, teams, tuning.hand_over), transfer)

    states = shape.sequences * shape.heads * shape.key_dim * shape.value_dim
    time = tuning.launch + launch(
        last_jobs, shape.tokens - first_tokens, states * shape.state_bytes
    )
    if choice.segment_chunks:
        rows = fix_up_rows(shape, sms)
        steps = max(fix_up_steps, fix_ups * shape.heads * shape.value_dim / rows / sms)
        time += launch(first_jobs, first_tokens, 0) + tuning.cp_launches
        time += steps * rows * tuning.fix_up_row
    return time
