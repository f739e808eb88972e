"""Attention as a registered operator, which is how `torch.compile` sees it."""

from collections.abc import Sequence
from typing import Any

import torch

from flashinfer_like.attention import call
from flashinfer_like.attention.recipe import LSE, NAMES, OUTPUT
from flashinfer_like.gdn import checks

_NAME = "flashinfer_like::varlen_attention"

torch.library.define(
    _NAME,
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? cu_seqlens_q, "
    "Tensor? cu_seqlens_k, Tensor(l!)? lse, float? scale, bool causal) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)


def trace(
    tensors: tuple[Any, ...], scale: float | None, causal: bool, return_lse: bool
) -> Sequence[Any]:
    """Record one call of the operator in the graph being compiled. Returns as `call.run` does."""
    for name, tensor in zip(NAMES, tensors, strict=True):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise checks.no_backward(name)
    operands, q = list(tensors), tensors[0]
    if operands[OUTPUT] is None:
        operands[OUTPUT] = q.new_empty(q.shape)
    if return_lse:
        operands[LSE] = q.new_empty(q.shape[:2], dtype=torch.float32)
    torch.ops.flashinfer_like.varlen_attention(*operands, scale, causal)
    return operands


def _run(*arguments: Any) -> None:
    tensors, (scale, causal) = arguments[:-2], arguments[-2:]
    call.run(tensors, scale, causal, False)


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, lambda *_: None)
