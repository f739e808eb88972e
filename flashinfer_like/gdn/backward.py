"""The backward pass of GDN prefill."""

from flashinfer_like._core.autograd import resolve_negation
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.op import Op
from flashinfer_like.delta import prefill
from flashinfer_like.dispatch.gdn.backward import plan_backward
from flashinfer_like.dispatch.types import BackwardPlan
from flashinfer_like.gdn import signatures
from flashinfer_like.gdn.gates import check_gates


def _check(call: Call) -> signatures.BackwardScalars:
    return signatures.BackwardScalars(
        scale=prefill.scale(call),
        gate_mode=check_gates(call),
        beta_is_logit=call.options["beta_is_logit"],
        l2norm=call.options["use_qk_l2norm_in_kernel"],
    )


def _plan(call: Call, sizes: Sizes, *hints: object) -> BackwardPlan:
    names = "use_cp", "_cp_chunk_len", "batch_invariant", "backend", "use_gate_in_kernel"
    route = (call.options[name] for name in names)
    return plan_backward(prefill.shape(call, sizes, sizes["tokens"], 0), call.device, *route)


BACKWARD = Op(signatures.BACKWARD, check=_check, plan=_plan, adapt=resolve_negation)
