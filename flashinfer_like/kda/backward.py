"""The backward pass of the prefill with per-channel gates."""

from dataclasses import replace
from functools import partial

from flashinfer_like._core.autograd import resolve_negation
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.op import Op
from flashinfer_like.delta import prefill
from flashinfer_like.dispatch.kda.backward import plan_backward
from flashinfer_like.dispatch.types import BackwardPlan
from flashinfer_like.kda import gates, signatures


def _check(call: Call) -> signatures.BackwardScalars:
    l2norm = call.options["use_qk_l2norm_in_kernel"]
    return signatures.BackwardScalars(prefill.scale(call), *gates.check_gates(call), l2norm)


def _plan(reverse_only: bool, call: Call, sizes: Sizes, *hints: object) -> BackwardPlan:
    names = "use_cp", "_cp_chunk_len", "batch_invariant", "use_gate_in_kernel"
    shape, write_gate = prefill.shape(call, sizes, sizes["tokens"], 0), "write_gate" in call.layouts
    route = [*(call.options[name] for name in names), reverse_only]
    return plan_backward(shape, call.device, write_gate, *route)


_backward = partial(Op, check=_check, adapt=resolve_negation)
BACKWARD = _backward(signatures.BACKWARD, plan=partial(_plan, False))
# Of its results, only the initial state's gradient is sure to be written.
REVERSE_SCAN = _backward(
    replace(signatures.BACKWARD, name="kda_reverse_scan"), plan=partial(_plan, True)
)
