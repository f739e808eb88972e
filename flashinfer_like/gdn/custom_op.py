"""The prefill as a registered operator, which is how `torch.compile` sees it.

Eager calls do not come this way: the dispatcher would double their host time.
"""

from typing import Any

import torch

from flashinfer_like.gdn import call, checks
from flashinfer_like.gdn.arguments import (
    FINAL_STATE,
    OUTPUT,
    OUTPUT_STATE,
    STATES,
    TENSORS,
    WRITTEN,
    Options,
)
from flashinfer_like.gdn.call import Result
from flashinfer_like.gdn.host_offsets import HostOffsets

_NAME = "flashinfer_like::gdn_prefill"
_STATES = tuple(TENSORS.index(name) for name in STATES)
_USE_CP = Options._fields.index("use_cp")

torch.library.define(
    _NAME,
    "("
    + "".join(
        f"Tensor(a{index}!)? {name}, " if name in WRITTEN else f"Tensor? {name}, "
        for index, name in enumerate(TENSORS)
    )
    + "float? scale, bool output_final_state, bool use_qk_l2norm_in_kernel, "
    "SymInt checkpoint_every_n_tokens, bool? use_cp, SymInt? cp_chunk_len, str backend, "
    "SymInt? max_seqlen, str gate_domain, bool use_gate_in_kernel, bool beta_is_logit, "
    "bool batch_invariant, Tensor? offsets_tensor, SymInt[]? offsets_list, int[] state_sources"
    ") -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)


def trace(
    tensors: tuple[Any, ...], options: tuple[Any, ...], offsets: HostOffsets | None
) -> Result:
    """Record one call of the operator in the graph being compiled."""
    for index, tensor in enumerate(tensors):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise checks.no_backward(TENSORS[index])
    # A pool that plays several parts is passed once, as a written argument. Were it also passed
    # as an input, the compiler would copy the whole pool to keep the two apart.
    operands = list(tensors)
    sources = list(_STATES)
    for part, index in enumerate(_STATES):
        for later in _STATES[part + 1 :]:
            if tensors[index] is not None and tensors[index] is tensors[later]:
                operands[index], sources[part] = None, later
    scalars = list(options)
    if scalars[_USE_CP] == "auto":
        scalars[_USE_CP] = None
    is_tensor = isinstance(offsets, torch.Tensor)
    output, state = torch.ops.flashinfer_like.gdn_prefill(
        *operands, *scalars, offsets if is_tensor else None, None if is_tensor else offsets, sources
    )
    result: torch.Tensor = output if tensors[OUTPUT] is None else tensors[OUTPUT]
    if not options[FINAL_STATE]:
        return result
    return result, state if tensors[OUTPUT_STATE] is None else tensors[OUTPUT_STATE]


def _run(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the output and final state if this call allocates them, else empty placeholders."""
    *operands, offsets_tensor, offsets_list, sources = arguments
    tensors, options = operands[: len(TENSORS)], operands[len(TENSORS) :]
    for index, source in zip(_STATES, sources, strict=True):
        tensors[index] = tensors[source]
    if options[_USE_CP] is None:
        options[_USE_CP] = "auto"
    offsets = offsets_list if offsets_tensor is None else offsets_tensor
    result = call.run(tuple(tensors), tuple(options), offsets)
    output, state = result if isinstance(result, tuple) else (result, None)
    if tensors[OUTPUT] is not None:
        output = output.new_empty(0)
    if state is None or tensors[OUTPUT_STATE] is not None:
        state = output.new_empty(0, dtype=torch.float32)
    return output, state


def _fake(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    given = dict(zip(TENSORS + Options._fields, arguments, strict=False))
    q, v, cu_seqlens = given["q"], given["v"], given["cu_seqlens"]
    if q.ndim != 3 or v.ndim != 3:
        raise ValueError(f"q and v have {q.ndim} and {v.ndim} dimensions; they must have 3")
    sequences = 1 if cu_seqlens is None else cu_seqlens.shape[0] - 1
    heads = torch.sym_max(q.shape[1], v.shape[1])
    state_given = arguments[arguments[-1][STATES.index("output_state")]] is not None
    allocates_state = given["output_final_state"] and not state_given
    output_shape = (q.shape[0], heads, v.shape[2]) if given["output"] is None else (0,)
    state_shape = (sequences, heads, v.shape[2], q.shape[2]) if allocates_state else (0,)
    return q.new_empty(output_shape), q.new_empty(state_shape, dtype=torch.float32)


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _fake)
