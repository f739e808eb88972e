"""Attention in float64, for tests and benchmarks. It is not a backend."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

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
    **keys: Any,
) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp that `varlen_attention` should give.

    `keys` are its `window_size`, `block_table` and `seqused_k`.
    """
    output = q.new_zeros((*q.shape[:2], v.shape[-1]), dtype=torch.float64)
    lse = output.new_full(q.shape[:2], -torch.inf)
    parts = _parts(q, k, v, cu_seqlens_q, cu_seqlens_k, causal=causal, scale=scale, **keys)
    for rows, part, part_lse in parts:
        output[rows], lse[rows] = part, part_lse
    return output, lse


def attention_gradients(
    grad_output: Tensor, grad_lse: Tensor | None, q: Tensor, k: Tensor, v: Tensor,
    cu_seqlens_q: Tensor | None, cu_seqlens_k: Tensor | None = None, **options: Any,
) -> list[Tensor]:  # fmt: skip
    """Those of q, k and v, by autograd, with the scores of only a few rows in memory at a time."""
    q, k, v = leaves = [x.detach().double().requires_grad_() for x in (q, k, v)]
    with torch.enable_grad():
        for rows, part, part_lse in _parts(q, k, v, cu_seqlens_q, cu_seqlens_k, **options):
            loss: Any = (part * grad_output[rows]).sum()
            if grad_lse is not None:
                loss += (part_lse * grad_lse[rows]).sum()
            loss.backward(retain_graph=True)
    return [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]


def _parts(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = None,
    *,
    causal: bool = True,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    block_table: Tensor | None = None,
    seqused_k: Tensor | None = None,
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of rows that see a key, with their output and log-sum-exp."""
    heads, head_dim = q.shape[1:]
    queries = q.unflatten(1, (k.shape[-2], -1))
    k_ranges = _ranges(cu_seqlens_q if cu_seqlens_k is None else cu_seqlens_k, len(k))
    for index, (begin, end) in enumerate(_ranges(cu_seqlens_q, len(q))):
        if block_table is None:
            keys, values = (x[slice(*k_ranges[index])] for x in (k, v))
        else:
            keys, values = (_gather(x, block_table[index].long()) for x in (k, v))
        count = len(keys) if seqused_k is None else min(max(int(seqused_k[index]), 0), len(keys))
        if count == 0:
            continue
        before, after = (count + end - begin if side < 0 else side for side in window_size)
        before, after = min(before, count), 0 if causal else min(after, end - begin)
        step = max(_MOST_SCORES // (count * heads), 1)
        for first in range(max(begin, end - count - after), end, step):
            rows = slice(first, min(first + step, end))
            own = torch.arange(rows.start, rows.stop, device=q.device)[:, None] + count - end
            seen = slice(max(int(own[0]) - before, 0), min(int(own[-1]) + after + 1, count))
            scores = torch.einsum("thgd,shd->hgts", queries[rows].double(), keys[seen].double())
            ahead = torch.arange(seen.start, seen.stop, device=q.device) - own
            hidden = (ahead < -before) | (ahead > after)
            scores = (scores * (scale or head_dim**-0.5)).masked_fill(hidden, -torch.inf)
            part = torch.einsum("hgts,shd->thgd", scores.softmax(-1), values[seen].double())
            yield rows, part.flatten(1, 2), scores.logsumexp(-1).flatten(0, 1).T


def _gather(pages: Tensor, entries: Tensor) -> Tensor:
    """An entry that names no page reads as zeros."""
    valid = (entries >= 0) & (entries < len(pages))
    rows = pages.new_zeros(len(entries), *pages.shape[1:])
    rows[valid] = pages[entries[valid]]
    return rows.flatten(0, 1)


def _ranges(offsets: Tensor | None, tokens: int) -> list[tuple[int, int]]:
    given = [0, tokens] if offsets is None else offsets.tolist()
    return list(pairwise(accumulate((min(max(offset, 0), tokens) for offset in given), max)))
