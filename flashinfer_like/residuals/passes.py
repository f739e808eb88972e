"""The own rules and plans of the four passes."""

from flashinfer_like._core import operators
from flashinfer_like._core.autograd import Differentiable, resolve_negation
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.op import Op
from flashinfer_like._core.signature import Signature
from flashinfer_like.dispatch.residuals import ResidualsPlan, ResidualsShape, plan_residuals
from flashinfer_like.residuals import signatures


def _check(call: Call) -> signatures.Scalars:
    if (eps := call.options["eps"]) < 0:
        raise ValueError(f"eps is {eps}; it must not be negative")
    return signatures.Scalars(eps)


def _plan(call: Call, sizes: Sizes, *hints: object) -> ResidualsPlan:
    kind = ("prior" in call.layouts, "grad_out" in call.layouts)
    counts = (sizes["sources"], sizes["query_count"], sizes["tokens"], sizes["width"])
    return plan_residuals(ResidualsShape(*kind, *counts, call.dtype), call.device)


def _op(signature: Signature, released: str) -> Op:
    """`released` names the tensors of release 0.1's operator, in its order."""
    op = Op(signature, check=_check, plan=_plan, adapt=resolve_negation)
    names = [*released.split(), "eps"]
    operators.define_released(
        signature.name.removesuffix(".call"),
        f"({''.join(f'Tensor {name}, ' for name in names[:-1])}float eps) -> "
        f"({', '.join('Tensor' for _ in op.operator.returned)})",
        lambda *values: op.operator.overload(**dict(zip(names, values, strict=True))),
    )
    return op


ATTEND = Differentiable(
    _op(signatures.ATTEND, "blocks queries"),
    _op(signatures.ATTEND_BACKWARD, "blocks queries grad_out grad_lse"),
)
MERGE = Differentiable(
    _op(signatures.MERGE, "blocks queries prior prior_lse"),
    _op(signatures.MERGE_BACKWARD, "blocks queries prior prior_lse grad_out"),
)
