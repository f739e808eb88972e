"""Block attention residuals (arXiv 2603.15031): a softmax over earlier blocks, in two phases.

For each token, a source `x` has the logit `query . x / sqrt(mean(x^2) + eps)`. Both functions are
differentiable once, and take bf16, fp16 or fp32 with fp32 sums. D is a multiple of 8, up to 8192.
"""

import math

import torch
from torch import Tensor

from flashinfer_like.residuals import checks, custom_op, passes

__all__ = ["attend_blocks", "merge_partial"]


def attend_blocks(blocks: Tensor, queries: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Phase one: each query's softmax-weighted sum of the finished blocks, token by token.

    Args:
        blocks: [N, ..., D], with N up to 64.
        queries: [Q, D] in the same dtype, with Q up to 128.
        eps: Added to a source's mean square.

    Returns:
        out, [Q, ..., D], and lse, [Q, ...] in fp32: the logarithm of the sum of exp(logit).

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    checks.check_attend(blocks, queries, eps)
    sources, *tokens, width = blocks.shape
    flat = blocks.reshape(sources, math.prod(tokens), width)
    attend = custom_op.attend if _is_recorded(blocks, queries) else passes.attend
    out, lse = attend(flat, queries, float(eps))
    count = queries.shape[0]
    return out.view(count, *tokens, width), lse.view(count, *tokens)


def merge_partial(
    partial: Tensor, query: Tensor, out: Tensor, lse: Tensor, eps: float = 1e-6
) -> Tensor:
    """Phase two: merge one more source into one query's result from `attend_blocks`.

    Args:
        partial: [..., D], the sum so far of the block in progress.
        query: [D], in the same dtype.
        out: [..., D], in the same dtype.
        lse: [...], in fp32.
        eps: Added to the source's mean square.

    Returns:
        `out + sigmoid(logit - lse) * (partial - out)`, as a new tensor.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    checks.check_merge(partial, query, out, lse, eps)
    tokens, width = lse.numel(), partial.shape[-1]
    merge = custom_op.merge if _is_recorded(partial, query, out, lse) else passes.merge
    merged: Tensor = merge(
        partial.reshape(1, tokens, width),
        query.unsqueeze(0),
        out.reshape(1, tokens, width),
        lse.reshape(1, tokens),
        float(eps),
    )
    return merged.view_as(partial)


def _is_recorded(*tensors: Tensor) -> bool:
    """Whether autograd or the compiler must see the call. Others are spared the dispatcher."""
    if torch.compiler.is_compiling():
        return True
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
