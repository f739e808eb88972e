"""The own rules and plan of the prefill with per-channel gates."""

from functools import partial
from typing import Any

from torch import Tensor

from flashinfer_like._core import debug_checks, operators
from flashinfer_like._core.autograd import Differentiable
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.host_offsets import HostOffsets, Summary
from flashinfer_like._core.op import Op
from flashinfer_like.delta import prefill
from flashinfer_like.delta.debug_checks import Tensors, check_states
from flashinfer_like.dispatch import CHUNK, PrefillPlan
from flashinfer_like.dispatch.cuts import likely_longest
from flashinfer_like.dispatch.kda import plan_kda
from flashinfer_like.kda import gates, signatures
from flashinfer_like.kda.backward import BACKWARD

OUTPUT, OUTPUT_STATE = 3, 15


def _check(call: Call) -> signatures.Scalars:
    return signatures.Scalars(
        prefill.scale(call),
        *gates.check_gates(call),
        call.options["use_qk_l2norm_in_kernel"],
        prefill.check_writes(call, CHUNK),
        prefill.check_final_state(call),
    )


def _plan(call: Call, sizes: Sizes, hint: int | None, offsets: Summary | None) -> PrefillPlan:
    prefill.check_checkpoint_starts(sizes)
    if (longest := prefill.longest(call, sizes, hint, offsets)) is None:
        longest = likely_longest(sizes["tokens"], sizes["sequences"])
    shape, options = prefill.shape(call, sizes, longest, 0), call.options
    route = options["use_cp"], options["_cp_chunk_len"], options["batch_invariant"]
    write_gate, erase_gate = "write_gate" in call.layouts, "erase_gate" in call.layouts
    return plan_kda(shape, call.device, write_gate, *route, erase_gate)


def _check_contents(call: Call, tensors: Tensors, host_copy: HostOffsets | None) -> None:
    tokens = len(tensors["q"])
    offsets = debug_checks.read_offsets("cu_seqlens", tensors["cu_seqlens"], tokens, host_copy)
    check_states(tensors, offsets, call.options["checkpoint_every_n_tokens"])
    logs, betas = gates.ranges(call.options)
    debug_checks.require_range("g", tensors["log_gate"], offsets, *logs)
    for name in ("erase_gate", "beta"):
        debug_checks.require_range("beta", tensors[name], offsets, *betas)
    debug_checks.require_range("w", tensors["write_gate"], offsets, 0, 2)


_prefill = partial(Op, check=_check, plan=_plan, check_contents=_check_contents)
TRAINING = Differentiable(_prefill(signatures.TRAINING), BACKWARD)
PREFILL = _prefill(signatures.PREFILL, train=TRAINING.train)


def _released(*arguments: Any) -> Tensor:
    *inputs, offsets, slots, initial, final, scale, returns, l2norm, hint, in_place = arguments
    states = None, None, offsets, slots, None, None, initial, final, None, None, None, None
    options = scale, returns, l2norm, 0, False, None, False, None, False, False
    sources = [OUTPUT_STATE if in_place else OUTPUT_STATE - 1, OUTPUT_STATE, OUTPUT_STATE + 1]
    call = PREFILL.operator.overload
    state: Tensor = call(*inputs, *states, *options, hint, None, None, sources)[1]
    return state


operators.define_released(
    "kda_prefill",
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? g, Tensor? erase, Tensor? w, "
    "Tensor? beta, Tensor? cu_seqlens, Tensor? state_indices, Tensor? initial_state, "
    "Tensor(s!)? output_state, float? scale, bool output_final_state, "
    "bool use_qk_l2norm_in_kernel, SymInt? max_seqlen, bool in_place) -> Tensor",
    _released,
)
