"""The batches that stand for a bucket of sizes: one in its middle, and those at its corners."""

import itertools
from collections.abc import Iterable, Iterator

from flashinfer_like.dispatch import CHUNK
from flashinfer_like.dispatch.types import divide_up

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


def ends(bucket: int) -> tuple[int, int]:
    """The least and the most that round up to this power of two."""
    return bucket // 2 + 1, bucket


def corners(tokens: int, sequences: int, longest: Iterable[int]) -> list[Lengths]:
    """The nearest real batches to two buckets' ends, at each `longest`. Some may fall outside."""
    return sorted({batch(*x) for x in itertools.product(ends(tokens), ends(sequences), longest)})


def _upper_ends(first: int, limit: int) -> list[int]:
    ends = [first]
    while ends[-1] < limit:
        ends.append(2 * ends[-1])
    return ends
