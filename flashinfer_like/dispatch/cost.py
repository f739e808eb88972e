"""The ways to run a prefill on a GPU, and the time that each should take.

The host knows only the token count, the sequence count and a hint of the longest length. It
assumes one sequence of that length, and the other tokens spread evenly.
"""

from collections.abc import Iterator
from typing import NamedTuple

from flashinfer_like.dispatch.tuning import PrefillTuning
from flashinfer_like.dispatch.types import CHUNK, PrefillShape

FIX_UP_BLOCKS_PER_HEAD = 4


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


def _assumed_lengths(shape: PrefillShape) -> tuple[tuple[int, int], ...]:
    """Pairs of a sequence count and their length in chunks."""
    others = min(shape.sequences - 1, shape.tokens)
    longest = max(shape.max_seqlen, divide_up(shape.tokens, max(shape.sequences, 1)), 1)
    lengths = [(1, divide_up(longest, CHUNK))]
    if others > 0:
        lengths.append((others, max(divide_up(shape.tokens - longest, others * CHUNK), 1)))
    return tuple(lengths)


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
        counts = {max(filling * sixths // 6, 1) for sixths in range(1, 7)} | {max(filling - 1, 1)}
        for count in sorted(counts):
            yield Choice(heads, split, divide_up(longest, count))


def chunk_times(tuning: PrefillTuning, choice: Choice) -> tuple[float, float]:
    """Microseconds for a chunk with outputs, and for one of M or N."""
    if choice.split_values:
        return tuning.split_output_chunk, tuning.split_summary_chunk
    return tuning.output_chunk, tuning.summary_chunk


def estimate(shape: PrefillShape, sms: int, tuning: PrefillTuning, choice: Choice) -> float:
    """Microseconds."""
    output, summary = chunk_times(tuning, choice)
    waves = shape.heads // choice.team_heads / (sms // choice.team_size)
    element = shape.key_dim * shape.value_dim
    chunk_bytes = CHUNK * 2 * shape.key_dim * (
        shape.q_heads + shape.k_heads + shape.v_heads + shape.heads
    )  # fmt: skip

    first_work = first_longest = last_work = last_longest = 0.0
    first_chunks = fix_ups = fix_up_steps = 0
    for count, chunks in _assumed_lengths(shape):
        segments = divide_up(chunks, choice.segment_chunks or chunks)
        length = divide_up(chunks, segments)
        job = tuning.job + length * output
        if segments > 1:
            first_work += count * (job + 2 * (segments - 2) * (tuning.job + length * summary))
            first_longest = max(first_longest, job)
            first_chunks += count * length
            fix_ups += count * (segments - 2)
            fix_up_steps = max(fix_up_steps, segments - 2)
            segments, chunks = segments - 1, chunks - length
        last_work += count * (segments * tuning.job + chunks * output)
        last_longest = max(last_longest, job)

    last_bytes = (shape.tokens / CHUNK - first_chunks) * chunk_bytes
    last_bytes += shape.sequences * shape.heads * element * shape.state_bytes
    time = tuning.launch + max(last_longest, last_work * waves, last_bytes / tuning.bytes_per_us)
    if choice.segment_chunks:
        steps = max(fix_up_steps, fix_ups * shape.heads * FIX_UP_BLOCKS_PER_HEAD / sms)
        first_transfer = first_chunks * chunk_bytes / tuning.bytes_per_us
        time += tuning.launch + max(first_longest, first_work * waves, first_transfer)
        time += tuning.fix_up_launch + steps * tuning.fix_up_step
    return time
