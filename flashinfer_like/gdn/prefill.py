"""GDN prefill's own rules and plan."""

from functools import partial
from math import inf
from typing import Any

from torch import Tensor, float32

from flashinfer_like._core import debug_checks, operators
from flashinfer_like._core.autograd import Differentiable
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.host_offsets import HostOffsets, Summary
from flashinfer_like._core.op import Op
from flashinfer_like.delta import prefill
from flashinfer_like.delta.debug_checks import Tensors, check_states
from flashinfer_like.dispatch import CHUNK, PrefillPlan, plan_prefill
from flashinfer_like.gdn import signatures
from flashinfer_like.gdn.backward import BACKWARD
from flashinfer_like.gdn.gates import check_gates

OUTPUT, OUTPUT_STATE = 3, 13


def _check(call: Call) -> signatures.PrefillScalars:
    options = call.options
    every, gate_mode = prefill.check_writes(call, CHUNK), check_gates(call)
    return signatures.PrefillScalars(
        scale=prefill.scale(call),
        gate_mode=gate_mode,
        beta_is_logit=options["beta_is_logit"],
        l2norm=options["use_qk_l2norm_in_kernel"],
        checkpoint_every=every,
        write_empty=prefill.check_final_state(call),
    )


def _plan(call: Call, sizes: Sizes, hint: int | None, offsets: Summary | None) -> PrefillPlan:
    options, layouts = call.options, call.layouts
    prefill.check_checkpoint_starts(sizes)
    state_bytes = layouts["initial_state"].dtype.itemsize if "initial_state" in layouts else 0
    if "output_state" in layouts:
        state_bytes += layouts["output_state"].dtype.itemsize
    elif options["output_final_state"]:
        state_bytes += float32.itemsize
    longest = prefill.longest(call, sizes, hint, offsets)
    shape = prefill.shape(call, sizes, sizes["tokens"] if longest is None else longest, state_bytes)
    route = (options["use_cp"], options["_cp_chunk_len"], options["batch_invariant"])
    return plan_prefill(shape, call.device, *route, options["backend"])


def _check_contents(call: Call, tensors: Tensors, host_copy: HostOffsets | None) -> None:
    options, tokens = call.options, len(tensors["q"])
    offsets = debug_checks.read_offsets("cu_seqlens", tensors["cu_seqlens"], tokens, host_copy)
    anything = (-inf, inf, "")
    gates = (0.0, 1.0, ". For log gates pass gate_domain='log'")
    if options["gate_domain"] == "log":
        gates = (-inf, 0, ". For linear gates pass gate_domain='linear'")
    gates = anything if options["use_gate_in_kernel"] else gates
    betas = anything if options["beta_is_logit"] else (0, 2, ". For logits pass beta_is_logit=True")
    debug_checks.require_range("g", tensors["g"], offsets, *gates)
    debug_checks.require_range("beta", tensors["beta"], offsets, *betas)
    check_states(tensors, offsets, options["checkpoint_every_n_tokens"])


_prefill = partial(Op, check=_check, plan=_plan, check_contents=_check_contents)
TRAINING = Differentiable(_prefill(signatures.TRAINING), BACKWARD)
PREFILL = _prefill(signatures.PREFILL, train=TRAINING.train)


def _released(*arguments: Any) -> tuple[Tensor, Tensor]:
    *before, hint = arguments[:-7]
    output, state = PREFILL.operator.overload(*before, *arguments[-7:-3], hint, *arguments[-3:])
    return output, state if state.ndim > 1 else state.float()


operators.define_released(
    "gdn_prefill",
    "(Tensor? q, Tensor? k, Tensor? v, Tensor(a3!)? output, Tensor? g, Tensor? beta, "
    "Tensor? A_log, Tensor? dt_bias, Tensor? cu_seqlens, Tensor? state_indices, "
    "Tensor? output_state_indices, Tensor? has_initial_state, Tensor? initial_state, "
    "Tensor(a13!)? output_state, Tensor(a14!)? state_checkpoints, Tensor? checkpoint_cu_starts, "
    "Tensor? checkpoint_state_indices, Tensor? prefix_lens, float? scale, bool output_final_state, "
    "bool use_qk_l2norm_in_kernel, SymInt checkpoint_every_n_tokens, bool? use_cp, "
    "SymInt? cp_chunk_len, str backend, SymInt? max_seqlen, str gate_domain, "
    "bool use_gate_in_kernel, bool beta_is_logit, bool batch_invariant, Tensor? offsets_tensor, "
    "SymInt[]? offsets_list, int[] state_sources) -> (Tensor, Tensor)",
    _released,
)
