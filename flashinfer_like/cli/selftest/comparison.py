"""Measures a result against its float64 reference, for each sequence and head on its own."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

# A long sequence would average one wrong row away, so each row has a wider bound of its own.
_ROW_SLACK = 5


class Bound(NamedTuple):
    """The relative L2 error that a tensor of shape [rows, heads, ...] may have."""

    arithmetic: float  # Rounding to the result's dtype comes on top of this.
    offsets: tuple[int, ...] | None = None  # of its sequences; None judges each row alone
    whole: bool = False  # It has no such axes, or it sums over them, so it is judged as one.
    by_row: bool = True  # Each row of a sequence is judged too.
    least_rows: int = 0  # A sequence is taken to be as large as so many of its head's mean rows.
    floor: float = 1e-4  # Errors are absolute in elements that are smaller than this.


def compare(
    found: Tensor, expected: Tensor, bound: Bound, usual: Tensor | None = None
) -> tuple[float, str]:
    """The worst error over its limit, and that in words. Above 1 the result is wrong.

    `usual` holds each element's mean square on other inputs. It counts where it is the larger.
    """
    if found.shape != expected.shape:
        return math.inf, f"its shape is {list(found.shape)}, and must be {list(expected.shape)}"
    limit = bound.arithmetic + torch.finfo(found.dtype).eps / 2
    shape = (1, 1, -1) if bound.whole else (*found.shape[:2], -1)
    found, expected = found.double().reshape(shape), expected.reshape(shape)
    # Equal infinities, as in the log-sum-exp of a row with no key, are no error.
    wrong = (found - expected).where(found != expected, 0).square().sum(-1)
    right = (expected.nan_to_num(math.nan, 0, 0).square() + bound.floor**2).sum(-1)
    other = right if usual is None else usual.reshape(shape).sum(-1)
    if bound.offsets is None:
        return _worst(wrong / right.maximum(other), limit, "" if bound.whole else "row")
    end = bound.offsets[-1]
    if found[end:].ne(expected[end:]).any():
        return math.inf, f"rows from {end} on belong to no sequence, and are not blank"
    wrong, right = wrong[:end], right[:end]
    lengths = torch.tensor(bound.offsets).diff()[:, None]
    errors, sizes, other = (
        torch.stack([rows[begin:stop].sum(0) for begin, stop in pairwise(bound.offsets)])
        for rows in (wrong, right, other)
    )
    sizes = sizes.maximum(other).maximum(bound.least_rows * right.mean(0))
    by_sequence = _worst((errors / sizes).where(lengths > 0, 0), limit, "sequence")
    if not bound.by_row or by_sequence[0] > 1:
        return by_sequence
    mean = (sizes / lengths).repeat_interleave(lengths[:, 0], 0)
    return max(by_sequence, _worst(wrong / right.maximum(mean), _ROW_SLACK * limit, "row"))


def _worst(squares: Tensor, limit: float, unit: str) -> tuple[float, str]:
    """`squares` holds the squared relative errors, as [units, heads]."""
    ranks = squares.sqrt().nan_to_num(math.inf, math.inf)
    index, head = divmod(int(ranks.argmax()), ranks.shape[1])
    place = f" in {unit} {index}, head {head}" if unit else ""
    text = f"error {squares[index, head].sqrt():.2e}{place}, bound {limit:.2e}"
    if unit:
        text += f"; {int((ranks > limit).sum())} of {ranks.numel()} are above it"
    return float(ranks.max()) / limit, text
