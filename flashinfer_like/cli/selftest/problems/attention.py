"""Softmax attention on packed keys and on pages."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from flashinfer_like import varlen_attention
from flashinfer_like.attention import reference
from flashinfer_like.cli.selftest import problems
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import FP32_ERROR, RAGGED, Draw, Problem, indices

_LSE_ERROR = 5e-5  # Tensor cores truncate as they sum a score.


def packed(
    draw: Draw,
    sizes: tuple[int, int],
    lengths: Sequence[int] = RAGGED,
    keys: Sequence[int] | None = None,
    deterministic: bool = True,
    **mask: Any,
) -> Problem:
    """Four query heads share two KV heads. `keys` are the sequences' own counts of those."""
    q_offsets, k_offsets = problems.offsets_of(lengths), problems.offsets_of(keys or lengths)
    given = mask | {
        # Scores spread by 2, so that a few keys lead each row and the leader keeps changing.
        "q": problems.padded(2 * draw.normal(q_offsets[-1], 4, sizes[0])),
        "k": problems.padded(draw.normal(k_offsets[-1], 2, sizes[0])),
        "v": problems.padded(draw.normal(k_offsets[-1], 2, sizes[1])),
        "cu_seqlens_q": indices(q_offsets),
        "cu_seqlens_k": indices(k_offsets) if keys else None,
    }
    # A 16-bit output may err by one rounding to its dtype, and a gradient by two.
    exact = draw.dtype == torch.float32
    rounding = 2 * FP32_ERROR if exact else torch.finfo(draw.dtype).eps / 2
    results = {
        "output": Bound(FP32_ERROR if exact else 0, q_offsets),
        "log-sum-exp": Bound(FP32_ERROR if exact else _LSE_ERROR, q_offsets, floor=1),
    }
    # A row whose softmax is sharp has a small gradient, but the rounding errors of any other. One
    # token may have three times the usual error, which is that of nine together.
    of_keys = Bound(rounding, k_offsets, by_row=False, least_rows=9)
    gradients = {"q": of_keys._replace(offsets=q_offsets), "k": of_keys, "v": of_keys}
    ours = partial(varlen_attention, return_lse=True, deterministic=deterministic)
    return Problem(ours, reference.attention, given, results, gradients)


def paged(
    draw: Draw, sizes: tuple[int, int], lengths: Sequence[int], keys: Sequence[int], page: int
) -> Problem:
    """The keys lie in shuffled pages, and every place that holds none is NaN."""
    problem = packed(draw, sizes, lengths, keys)
    given, width = problem.arguments, max(keys) // page + 1
    table = draw.uniform(len(keys) * width).argsort().view(len(keys), width)
    places = (table[..., None] * page + torch.arange(page)).flatten(1)
    used = places[torch.arange(width * page) < torch.tensor(keys)[:, None]]
    for name in "kv":
        pool = given[name].new_full((places.numel(), *given[name].shape[1:]), math.nan)
        given[name] = pool.index_copy(0, used, given[name][: len(used)]).unflatten(0, (-1, page))
    given |= {"cu_seqlens_k": None, "block_table": table.int(), "seqused_k": indices(keys)}
    return problem
