"""The own rules and plan of the prefill with per-channel gates."""

from math import inf
from typing import Any

from torch import Tensor

from flashinfer_like._core import debug_checks, operators
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.host_offsets import HostOffsets, Summary
from flashinfer_like._core.op import Op
from flashinfer_like.delta import prefill
from flashinfer_like.delta.debug_checks import Tensors, check_states
from flashinfer_like.dispatch import PrefillPlan
from flashinfer_like.dispatch.kda import likely_longest, plan_kda
from flashinfer_like.kda import signatures

OUTPUT, OUTPUT_STATE = 3, 11


def _check(call: Call) -> signatures.Scalars:
    l2norm = call.options["use_qk_l2norm_in_kernel"]
    return signatures.Scalars(prefill.scale(call), l2norm, prefill.check_final_state(call))


def _plan(call: Call, sizes: Sizes, hint: int | None, offsets: Summary | None) -> PrefillPlan:
    if (longest := prefill.longest(call, sizes, hint, offsets)) is None:
        longest = likely_longest(sizes["tokens"], sizes["sequences"])
    return plan_kda(
        prefill.shape(call, sizes, longest, 0), call.device, "write_gate" in call.layouts
    )


def _check_contents(call: Call, tensors: Tensors, host_copy: HostOffsets | None) -> None:
    tokens = len(tensors["q"])
    offsets = debug_checks.read_offsets("cu_seqlens", tensors["cu_seqlens"], tokens, host_copy)
    check_states(tensors, offsets)
    debug_checks.require_range("g", tensors["log_gate"], offsets, -inf, 0, ", as a logarithm")
    for label, name in (("beta", "erase_gate"), ("w", "write_gate"), ("beta", "beta")):
        debug_checks.require_range(label, tensors[name], offsets, 0, 2)


PREFILL = Op(signatures.PREFILL, check=_check, plan=_plan, check_contents=_check_contents)


def _released(*arguments: Any) -> Tensor:
    *others, in_place = arguments
    sources = [OUTPUT_STATE if in_place else OUTPUT_STATE - 1, OUTPUT_STATE]
    state: Tensor = PREFILL.operator.overload(*others, None, None, sources)[1]
    return state


operators.define_released(
    "kda_prefill",
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? g, Tensor? erase, Tensor? w, "
    "Tensor? beta, Tensor? cu_seqlens, Tensor? state_indices, Tensor? initial_state, "
    "Tensor(s!)? output_state, float? scale, bool output_final_state, "
    "bool use_qk_l2norm_in_kernel, SymInt? max_seqlen, bool in_place) -> Tensor",
    _released,
)
