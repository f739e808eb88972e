"""Attention's own rules and plan."""

from collections.abc import Mapping
from typing import Any

from flashinfer_like._core import debug_checks, operators
from flashinfer_like._core.call import Call, Sizes, Values
from flashinfer_like._core.op import Op
from flashinfer_like.attention import signatures
from flashinfer_like.dispatch.attention import AttentionPlan, AttentionShape, plan_attention

OUTPUT, LSE = 3, 6


def _positive_scale(tensors: Values, options: Values) -> tuple[Values, Values] | None:
    """The kernels take the largest product for the largest score."""
    (q, *others), (scale, *flags) = tensors, options
    if scale is None or scale >= 0 or not q.is_floating_point():
        return None
    return (-q, *others), (-scale, *flags)


def _check(call: Call) -> signatures.Scalars:
    if "cu_seqlens_k" in call.layouts:
        call.require("cu_seqlens_k", "cu_seqlens_q")
    scale = call.options["scale"] or max(call.sizes["head_dim"], 1) ** -0.5
    return signatures.Scalars(scale, call.options["causal"])


def _plan(call: Call, sizes: Sizes, *hints: object) -> AttentionPlan:
    queries, keys = sizes["q_tokens"], sizes["k_tokens"]
    if call.options["same_offsets"] and "offsets" in sizes and keys != queries:
        raise ValueError(
            f"cu_seqlens_k is None; it is needed, since q has {queries} tokens and k {keys}"
        )
    heads = (sizes["heads"], sizes["kv_heads"], sizes["head_dim"])
    shape = AttentionShape(queries, keys, sizes["sequences"], *heads, call.dtype)
    return plan_attention(shape, call.device)


def _check_contents(call: Call, tensors: Mapping[str, Any], _: object) -> None:
    for name, rows in (("cu_seqlens_q", "q"), ("cu_seqlens_k", "k")):
        debug_checks.read_offsets(name, tensors[name], len(tensors[rows]))


ATTENTION = Op(
    signatures.ATTENTION,
    check=_check,
    plan=_plan,
    check_contents=_check_contents,
    adapt=_positive_scale,
)


def _released(*arguments: Any) -> None:
    *rows, q_offsets, k_offsets, lse, scale, causal = arguments
    offsets = (q_offsets, q_offsets if k_offsets is None else k_offsets)
    ATTENTION.operator.overload(*rows, *offsets, lse, scale, causal, False, k_offsets is None)


operators.define_released(
    "varlen_attention",
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? cu_seqlens_q, "
    "Tensor? cu_seqlens_k, Tensor(l!)? lse, float? scale, bool causal) -> ()",
    _released,
)
