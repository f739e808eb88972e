"""Block attention residuals (arXiv 2603.15031): a softmax over earlier blocks, in two phases.

For each token, a source `x` has the logit `query . x / sqrt(mean(x^2) + eps)`. Both functions are
differentiable once, and take bf16, fp16 or fp32 with fp32 sums. D is a multiple of 8, up to 8192.
"""

import math

from torch import Tensor

from flashinfer_like.residuals import checks
from flashinfer_like.residuals.passes import ATTEND, MERGE

__all__ = ["attend_blocks", "merge_partial"]

_REST = (None,) * 7  # of residuals.signatures.MODULE's tensors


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
    checks.check_attend(blocks, queries)
    sources, *tokens, width = blocks.shape
    flat = blocks.reshape(sources, math.prod(tokens), width)
    out, lse = ATTEND.run((flat, queries, None, None, None, *_REST), (eps,))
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
    checks.check_merge(partial, query, out, lse)
    tokens, width = lse.numel(), partial.shape[-1]
    flat, prior = partial.reshape(1, tokens, width), out.reshape(1, tokens, width)
    tensors = (flat, query.unsqueeze(0), prior, None, lse.reshape(1, tokens), *_REST)
    return MERGE.run(tensors, (eps,))[0].view_as(partial)
