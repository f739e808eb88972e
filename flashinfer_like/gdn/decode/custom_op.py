"""The decode step as a registered operator, which is how `torch.compile` sees it."""

from typing import Any

import torch

from flashinfer_like.gdn import checks
from flashinfer_like.gdn.decode import call
from flashinfer_like.gdn.decode.recipe import OUTPUT, READ_SLOTS, names

_NAME = "flashinfer_like::gdn_decode"

torch.library.define(
    _NAME,
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor a, Tensor b, Tensor A_log, "
    "Tensor dt_bias, Tensor(s!) state, Tensor? initial_state_indices, "
    "Tensor? output_state_indices, float? scale, bool use_qk_l2norm) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)


def trace(tensors: tuple[Any, ...], scale: float | None, l2norm: bool) -> torch.Tensor:
    """Record one call of the operator in the graph being compiled, and return the output."""
    for index, tensor in enumerate(tensors):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise checks.no_backward(names(pooled=tensors[READ_SLOTS] is not None)[index])
    operands = list(tensors)
    if operands[OUTPUT] is None:
        q, _, v = tensors[:OUTPUT]
        operands[OUTPUT] = q.new_empty(v.shape)
    torch.ops.flashinfer_like.gdn_decode(*operands, scale, l2norm)
    output: torch.Tensor = operands[OUTPUT]
    return output


def _run(*arguments: Any) -> None:
    call.run(arguments[:-2], *arguments[-2:])


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, lambda *_: None)
