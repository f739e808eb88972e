"""Block attention residuals (arXiv 2603.15031): a softmax over earlier blocks, in two phases.

For each token, a source `x` has the logit `query . x / sqrt(mean(x^2) + eps)`. Both functions are
differentiable once, and take bf16, fp16 or fp32 with fp32 sums. D is a multiple of 8, up to 8192.
"""

import math
from collections.abc import Callable

from torch import Tensor

from flashinfer_like._core.boundary import is_plain
from flashinfer_like.residuals.passes import ATTEND, MERGE

__all__ = ["attend_blocks", "merge_partial"]

_REST = (None,) * 7  # of residuals.signatures.MODULE's tensors


def attend_blocks(blocks: Tensor, queries: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Phase one of attention residuals: each query's softmax-weighted sum of the finished blocks.

    For each token, a block's row x has the logit `query . x / sqrt(mean(x^2) + eps)`, and the
    softmax runs over the blocks. Sums are fp32. The call never synchronises, and writes none of its
    arguments. It has a backward pass for blocks and queries, from both results.

    Args:
        blocks: [N, ..., D] in bf16, fp16 or fp32, where `...` are the tokens. N is from 1 to 64,
            and D is a multiple of 8 up to 8192.
        queries: [Q, D] in the same dtype, with Q from 1 to 128.
        eps: Added to each row's mean square.

    Returns:
        (out, lse). out is [Q, ..., D] in the blocks' dtype. lse is [Q, ...] in fp32, the logarithm
        of the sum of exp(logit), which `merge_partial` needs.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    _check_shape("blocks", blocks, "N, ..., D", lambda shape: len(shape) >= 2)
    sources, *tokens, width = blocks.shape
    _check_shape("queries", queries, "Q, D={}", lambda shape: shape[1:] == (width,), width)
    flat = blocks.reshape(sources, math.prod(tokens), width)
    out, lse = ATTEND.run((flat, queries, None, None, None, *_REST), (eps,))
    count = queries.shape[0]
    return out.view(count, *tokens, width), lse.view(count, *tokens)


def merge_partial(
    partial: Tensor, query: Tensor, out: Tensor, lse: Tensor, eps: float = 1e-6
) -> Tensor:
    """Phase two of attention residuals: add one source to one query's `attend_blocks` result.

    For each token, the row x of `partial` has the logit `query . x / sqrt(mean(x^2) + eps)`. Sums
    are fp32. The call never synchronises, and writes none of its arguments. It has a backward pass
    for all four tensors.

    Args:
        partial: [..., D] in bf16, fp16 or fp32: the sum so far of the block in progress. D is a
            multiple of 8 up to 8192.
        query: [D] in the same dtype.
        out: [..., D] in the same dtype: this query's first result from `attend_blocks`.
        lse: [...] in fp32: its second result.
        eps: Added to each row's mean square.

    Returns:
        `out + sigmoid(logit - lse) * (partial - out)`, as a new tensor in partial's shape and
        dtype.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    _check_shape("partial", partial, "..., D", lambda shape: len(shape) >= 1)
    _check_shape("query", query, "D, as in partial", lambda shape: shape == partial.shape[-1:])
    _check_shape("out", out, "..., D, as in partial", lambda shape: shape == partial.shape)
    _check_shape("lse", lse, "..., as in partial", lambda shape: shape == partial.shape[:-1])
    tokens, width = lse.numel(), partial.shape[-1]
    flat, prior = partial.reshape(1, tokens, width), out.reshape(1, tokens, width)
    tensors = (flat, query.unsqueeze(0), prior, None, lse.reshape(1, tokens), *_REST)
    return MERGE.run(tensors, (eps,))[0].view_as(partial)


def _check_shape(name: str, x: Tensor, wanted: str, fits: Callable[..., bool], *size: int) -> None:
    """Refuse what a reshape would hide, or could not read. The signatures check the rest."""
    is_plain(name, x)
    if not fits(x.shape):
        raise ValueError(f"{name} has shape {list(x.shape)}; it must be [{wanted.format(*size)}]")
