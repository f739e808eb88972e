"""Attention in float64, for tests and benchmarks. It is not a backend."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

_MOST_SCORES = 2**26  # at a time


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = None,
    *,
    causal: bool = True,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp that `varlen_attention` should give."""
    heads, head_dim = q.shape[1:]
    output = q.new_zeros(q.shape, dtype=torch.float64)
    lse = output.new_full(q.shape[:2], -torch.inf)
    queries = q.unflatten(1, (k.shape[1], -1))
    k_ranges = _ranges(cu_seqlens_q if cu_seqlens_k is None else cu_seqlens_k, len(k))
    for (begin, end), (k_begin, k_end) in zip(_ranges(cu_seqlens_q, len(q)), k_ranges, strict=True):
        count = k_end - k_begin
        if count == 0:
            continue
        keys, values = k[k_begin:k_end].double(), v[k_begin:k_end].double()
        step = max(_MOST_SCORES // (count * heads), 1)
        for first in range(max(begin, end - count) if causal else begin, end, step):
            rows = torch.arange(first, min(first + step, end), device=q.device)
            scores = torch.einsum("thgd,shd->hgts", queries[rows].double(), keys)
            scores *= scale or head_dim**-0.5
            if causal:
                later = torch.arange(count, device=q.device) > rows[:, None] + count - end
                scores.masked_fill_(later, -torch.inf)
            output[rows] = torch.einsum("hgts,shd->thgd", scores.softmax(-1), values).flatten(1, 2)
            lse[rows] = scores.logsumexp(-1).flatten(0, 1).T
    return output, lse


def _ranges(offsets: Tensor | None, tokens: int) -> list[tuple[int, int]]:
    given = [0, tokens] if offsets is None else offsets.tolist()
    return list(pairwise(accumulate((min(max(offset, 0), tokens) for offset in given), max)))
