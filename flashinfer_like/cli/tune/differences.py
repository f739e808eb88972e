"""Ways to measure how far a candidate's result lies from the default's. A NaN is infinitely far."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

# Rounding moves a row or a part by about 1e-2; a wrong or missing state, by about 1.
TOLERANCE = 5e-2
_MOST_PARTS, _SHORTEST_PART = 256, 4096
_NOISE = 1e-3  # The inputs are about 1, so smaller elements may be all that a cancellation left.


def any_bit(actual: Tensor, expected: Tensor) -> float:
    """For choices that promise the same bits."""
    return 0.0 if torch.equal(actual, expected) else math.inf


def worst_row(actual: Tensor, expected: Tensor) -> float:
    """The largest relative error in [rows, heads, ...]. Small rows count as their head's mean."""
    error, size = (
        vector_norm(x.flatten(2), dim=-1, dtype=torch.float32)
        for x in (actual - expected, expected)
    )
    return _largest(error / size.maximum(size.mean(0)))


def worst_part(actual: Tensor, expected: Tensor) -> float:
    """The same for runs of elements: the terms of one row of a gradient may nearly cancel."""
    count = expected.numel()
    length = max(count // _MOST_PARTS, min(count, _SHORTEST_PART))

    def norms(tensor: Tensor) -> Tensor:
        flat = tensor.flatten()
        parts = flat.unfold(0, length, length), flat[None, -length:]  # The last one overlaps.
        return torch.cat([vector_norm(x, dim=1, dtype=torch.float32) for x in parts])

    error, size = norms(actual - expected), norms(expected)
    return _largest(error / size.maximum(size.mean()).clamp(min=_NOISE * math.sqrt(length)))


def _largest(errors: Tensor) -> float:
    return float(errors.nan_to_num(math.inf, math.inf).max())
