"""The steps that carry a state across ranks, with every rank's part done in one process."""

import torch
from torch import Tensor

from flashinfer_like.carry.passes import compose, fold, locate, trace
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import FP32_ERROR, Draw, Problem, indices

_RANKS, _TOKENS, _PIECES, _HEADS = 5, 10, 2, 2
# The third sequence starts on rank 1 and ends on rank 4.
_OFFSETS, _FIRST, _LAST = (0, 13, 13, 44, 50), 1, 4


def across(draw: Draw, keys: int, values: int, reverse: bool) -> Problem:
    rank = _FIRST if reverse else _LAST
    maps = draw.normal(_RANKS, _PIECES, _HEADS, values + keys, keys, dtype=torch.float32)

    def ours(maps: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        own = locate(maps.new_empty(_TOKENS), rank, _RANKS, _PIECES, offsets, None, False)
        sums, transitions = maps.split([values, keys], 3)
        gathered = [compose(*x, reverse=reverse) for x in zip(sums, transitions, strict=True)]
        carried = fold(torch.stack(gathered), own.covered, rank, reverse)
        entering = trace(sums[rank], transitions[rank], carried, reverse)
        return own.offsets[_PIECES - 1 :].float(), entering[0 if reverse else -1]

    def exact(maps: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        chain = maps[_FIRST : _LAST + 1].flatten(0, 1)
        state = maps.new_zeros(_HEADS, values, keys)
        for piece in (chain.flip(0) if reverse else chain)[:-1]:
            state = state @ piece[:, values:] + piece[:, :values]
        return (offsets - rank * _TOKENS).clamp(0, _TOKENS).double(), state

    given = {"maps": maps / keys**0.5, "offsets": indices(_OFFSETS)}
    results = dict.fromkeys(("offsets", "state"), Bound(FP32_ERROR, whole=True))
    return Problem(ours, exact, given, results, {})
