"""The batches that stand for a bucket of sizes: one in its middle, and those at its corners."""

import itertools
from collections.abc import Iterator

from flashinfer_like.dispatch import CHUNK
from flashinfer_like.dispatch.types import TuningKey, divide_up

Lengths = tuple[int, ...]


def batch(tokens: int, sequences: int, longest: int) -> Lengths:
    """One sequence as near to `longest` as the totals allow, and the rest spread evenly."""
    others = min(sequences, tokens) - 1
    longest = min(max(longest, divide_up(tokens, others + 1)), tokens - others)
    even, extra = divmod(tokens - longest, max(others, 1))
    return (longest, *[even + 1] * extra, *[even] * (others - extra))


def middles(max_tokens: int, max_sequences: int) -> Iterator[Lengths]:
    """A batch for every bucket that calls within these limits can fall in."""
    lengths = _upper_ends(CHUNK, max_tokens)
    for tokens, sequences, longest in itertools.product(
        lengths, _upper_ends(1, max_sequences), lengths
    ):
        if sequences <= tokens and longest <= tokens <= longest * sequences:
            yield batch(*(divide_up(3 * end, 4) for end in (tokens, sequences, longest)))


def corners(key: TuningKey) -> list[Lengths]:
    """The nearest real batches to a bucket's corners. Some may fall just outside it."""
    ranges = ((end // 2 + 1, end) for end in (key.tokens, key.sequences, key.longest))
    return sorted({batch(*corner) for corner in itertools.product(*ranges)})


def _upper_ends(first: int, limit: int) -> list[int]:
    ends = [first]
    while ends[-1] < limit:
        ends.append(2 * ends[-1])
    return ends
