"""Attention residuals in float64, for tests and benchmarks. It is not a backend."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def attend_blocks(blocks: Tensor, queries: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The arguments and results are those of the public function."""
    blocks = blocks.double()
    logits = torch.einsum("qd,n...d->qn...", queries.double(), _normalised(blocks, eps))
    return torch.einsum("qn...,n...d->q...d", logits.softmax(1), blocks), logits.logsumexp(1)


def merge_partial(
    partial: Tensor, query: Tensor, out: Tensor, lse: Tensor, eps: float = 1e-6
) -> Tensor:
    """The arguments and result are those of the public function."""
    partial, out = partial.double(), out.double()
    logit = _normalised(partial, eps) @ query.double()
    return out + (logit - lse.double()).sigmoid()[..., None] * (partial - out)


def with_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], grads: Sequence[Tensor]
) -> list[Tensor]:
    """Any function's results, and then its inputs' gradients, given those of the results."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = function(*leaves)
    results = [results] if isinstance(results, Tensor) else results
    gradients = torch.autograd.grad(results, leaves, grads)
    return [*(result.detach() for result in results), *gradients]


def _normalised(rows: Tensor, eps: float) -> Tensor:
    return rows * (rows.square().mean(-1, keepdim=True) + eps).rsqrt()
