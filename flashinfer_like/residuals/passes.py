"""The four passes, on tensors whose token dimensions are flattened into one. No autograd here.

`blocks` is [N, T, D], `queries` [Q, D], a result [Q, T, D] and its lse [Q, T]. In a merge, N and Q
are 1.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from flashinfer_like import runtime, shortcuts
from flashinfer_like.launch import Launch, find_stand_ins
from flashinfer_like.layout import layout_keys
from flashinfer_like.residuals import recipe

_NO_RESULTS = (None,) * (recipe.WORKSPACE - recipe.OUT)


def attend(blocks: Tensor, queries: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return out and lse."""
    done = _run("attend", (blocks, queries, None, None, None, None), eps)
    return done[recipe.OUT], done[recipe.LSE]


def attend_backward(
    blocks: Tensor, queries: Tensor, grad_out: Tensor, grad_lse: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `attend`'s tensors."""
    done = _run("attend_backward", (blocks, queries, None, grad_out, None, grad_lse), eps)
    return done[recipe.GRAD_BLOCKS], done[recipe.GRAD_QUERIES]


def merge(blocks: Tensor, queries: Tensor, prior: Tensor, prior_lse: Tensor, eps: float) -> Tensor:
    """Return the merged result."""
    out: Tensor = _run("merge", (blocks, queries, prior, None, prior_lse, None), eps)[recipe.OUT]
    return out


def merge_backward(
    blocks: Tensor, queries: Tensor, prior: Tensor, prior_lse: Tensor, grad_out: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of `merge`'s tensors."""
    done = _run("merge_backward", (blocks, queries, prior, grad_out, prior_lse, None), eps)
    return tuple(done[recipe.GRAD_BLOCKS :])


def _run(name: str, read: tuple[Any, ...], eps: float) -> Sequence[Any]:
    blocks, queries = read[:2]
    tensors = read + _NO_RESULTS
    device = runtime.describe(blocks.device)
    key = (name, blocks.shape, queries.shape, blocks.dtype, eps, device, runtime.launcher)
    if (done := shortcuts.take(key, tensors)) is not None:
        return done
    module, steps = recipe.make_recipe(layout_keys(read), eps, device)
    stand_ins = find_stand_ins(tensors, steps)
    launch = Launch(runtime.launcher(*module), tensors, steps, stand_ins)
    return shortcuts.run_and_keep(key, launch)
