"""The prefill with per-channel gates as a registered operator, for `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch

from flashinfer_like.gdn import checks
from flashinfer_like.kda import call, recipe
from flashinfer_like.kda.recipe import INITIAL_STATE, NAMES, OUTPUT, OUTPUT_STATE

_NAME = "flashinfer_like::kda_prefill"

torch.library.define(
    _NAME,
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? g, Tensor? erase, Tensor? w, "
    "Tensor? beta, Tensor? cu_seqlens, Tensor? state_indices, Tensor? initial_state, "
    "Tensor(s!)? output_state, float? scale, bool output_final_state, "
    "bool use_qk_l2norm_in_kernel, SymInt? max_seqlen, bool in_place) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)


def trace(tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Sequence[Any]:
    """Record one call of the operator in the graph being compiled. Returns as `call.run` does."""
    for index, tensor in enumerate(tensors):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise checks.no_backward(NAMES[index])
    operands, q, v = list(tensors), tensors[0], tensors[2]
    if q.ndim != 3 or v.ndim != 3:
        raise ValueError("q and v must have 3 dimensions")
    if operands[OUTPUT] is None:
        operands[OUTPUT] = q.new_empty(q.shape[0], max(q.shape[1], v.shape[1]), v.shape[2])
    # Passed twice, a pool would be copied to keep its two parts apart.
    in_place = tensors[OUTPUT_STATE] is not None and tensors[OUTPUT_STATE] is tensors[INITIAL_STATE]
    if in_place:
        operands[INITIAL_STATE] = None
    state = torch.ops.flashinfer_like.kda_prefill(*operands, *options, in_place)
    if operands[OUTPUT_STATE] is None:
        operands[OUTPUT_STATE] = state
    return operands


def _run(*arguments: Any) -> torch.Tensor:
    """Returns the final state if this call allocates it, else an empty placeholder."""
    tensors, (*options, in_place) = list(arguments[: len(NAMES)]), arguments[len(NAMES) :]
    if in_place:
        tensors[INITIAL_STATE] = tensors[OUTPUT_STATE]
    state = call.run(tuple(tensors), tuple(options))[OUTPUT_STATE]
    result: torch.Tensor = tensors[0].new_empty(0) if state is tensors[OUTPUT_STATE] else state
    return result


def _fake(*arguments: Any) -> torch.Tensor:
    q: torch.Tensor = arguments[0]
    _, final_state, *_ = arguments[len(NAMES) :]
    if not final_state or arguments[OUTPUT_STATE] is not None:
        return q.new_empty(0)
    offsets, initial = arguments[recipe.CU_SEQLENS], arguments[INITIAL_STATE]
    sequences = 1 if offsets is None else offsets.shape[0] - 1
    dtype = torch.float32 if initial is None else initial.dtype
    return q.new_empty(sequences, *arguments[OUTPUT].shape[1:], q.shape[2], dtype=dtype)


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _fake)
