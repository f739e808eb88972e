"""The own rules and plans of the gated RMS norm."""

from functools import partial

from flashinfer_like._core.autograd import Differentiable, resolve_negation
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.op import Op
from flashinfer_like.dispatch.layer import LayerPlan, plan_norm
from flashinfer_like.norm import signatures

OUTPUT = 3


def _check(call: Call) -> signatures.Scalars:
    if (eps := call.options["eps"]) < 0:
        raise ValueError(f"eps is {eps}; it must not be negative")
    return signatures.Scalars(eps, call.options["activation"] == "silu")


def _plan(call: Call, sizes: Sizes, *hints: object) -> LayerPlan:
    rows = sizes["tokens"] * sizes["heads"]
    return plan_norm(rows, sizes["size"], call.dtype, "grad_output" in call.layouts, call.device)


_pass = partial(Op, check=_check, plan=_plan)
TRAINING = Differentiable(
    _pass(signatures.TRAINING), _pass(signatures.BACKWARD, adapt=resolve_negation)
)
FORWARD = _pass(signatures.FORWARD, train=TRAINING.train)
