"""The backward pass of GDN prefill."""

from dataclasses import replace
from functools import partial
from typing import Any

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


def _plan(reverse_only: bool, call: Call, sizes: Sizes, *hints: object) -> BackwardPlan:
    names = "use_cp", "_cp_chunk_len", "batch_invariant", "backend", "use_gate_in_kernel"
    route: list[Any] = [*(call.options[name] for name in names), reverse_only]
    shape = prefill.shape(call, sizes, sizes["tokens"], 0)
    return plan_backward(shape, call.device, *route)


_backward = partial(Op, check=_check, adapt=resolve_negation)
BACKWARD = _backward(signatures.BACKWARD, plan=partial(_plan, False))
# Of its results, only the initial state's gradient is sure to be written.
REVERSE_SCAN = _backward(
    replace(signatures.BACKWARD, name="gdn_reverse_scan"), plan=partial(_plan, True)
)
