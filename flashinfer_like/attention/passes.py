"""Attention's own rules and plans, forward and backward."""

from functools import partial
from typing import Any

from flashinfer_like._core import operators
from flashinfer_like._core.autograd import Differentiable, resolve_negation
from flashinfer_like._core.call import Call, Sizes, Values
from flashinfer_like._core.op import FOR_INFERENCE, Op
from flashinfer_like.attention import signatures
from flashinfer_like.attention.debug_checks import check_contents
from flashinfer_like.attention.signatures import UNBOUNDED
from flashinfer_like.dispatch.attention import AttentionPlan, AttentionShape, plan_attention
from flashinfer_like.dispatch.attention.backward import plan_attention_backward

OUTPUT, SEQUSED_K, LSE = 5, 8, 10


def _positive_scale(tensors: Values, options: Values) -> tuple[Values, Values] | None:
    """The kernels take the largest product for the largest score."""
    (q, *others), (scale, *flags) = tensors, options
    if scale is None or scale >= 0 or not q.is_floating_point():
        return None
    return (-q, *others), (-scale, *flags)


def _check(call: Call) -> signatures.Scalars:
    if "block_table" in call.layouts:
        call.require("block_table", "seqused_k")
        if "cu_seqlens_k" in call.layouts:
            raise ValueError("cu_seqlens_k was given; with block_table it must be None")
    elif "cu_seqlens_k" in call.layouts:
        call.require("cu_seqlens_k", "cu_seqlens_q")
    window = call.options["window_left"], call.options["window_right"]
    if min(window) < -1:
        raise ValueError(f"window_size is {window}; each side must be -1, for no limit, or more")
    before, after = (UNBOUNDED if side == -1 else min(side, UNBOUNDED) for side in window)
    scale = call.options["scale"] or max(call.sizes["head_dim"], 1) ** -0.5
    return signatures.Scalars(scale, before, 0 if call.options["causal"] else after)


def _shape(call: Call, sizes: Sizes) -> AttentionShape:
    queries, page_size = sizes["q_tokens"], sizes.get("page_size")
    keys = sizes["k_tokens"] if page_size is None else page_size * sizes["table_width"]
    same = call.options["same_offsets"] and page_size is None
    if same and "offsets" in sizes and keys != queries:
        raise ValueError(
            f"cu_seqlens_k is None; it is needed, since q has {queries} tokens and k {keys}"
        )
    heads = (sizes["heads"], sizes["kv_heads"], sizes["head_dim"])
    return AttentionShape(
        queries, keys, sizes["sequences"], *heads, call.dtype,
        sizes["value_dim"], page_size, same and keys == queries,
    )  # fmt: skip


def _plan(call: Call, sizes: Sizes, *hints: object) -> AttentionPlan:
    return plan_attention(_shape(call, sizes), call.device)


def _plan_backward(call: Call, sizes: Sizes, *hints: object) -> AttentionPlan:
    return plan_attention_backward(_shape(call, sizes), call.device, call.options["deterministic"])


def _train(tracked: str, tensors: Values, options: Values, *hints: Any) -> Values:
    if tensors[SEQUSED_K] is not None:
        raise ValueError(f"{tracked} requires grad, so seqused_k must be None; {FOR_INFERENCE}")
    tensors, options = _positive_scale(tensors, options) or (tensors, options)
    return TRAINING.train(tracked, tensors, options, *hints)


def _refuse_training(tracked: str, *_: Any) -> Values:
    raise ValueError(
        f"{tracked} requires grad, so block_table must be None: paged keys have no backward; "
        f"{FOR_INFERENCE}"
    )


_forward = partial(Op, check=_check, plan=_plan, check_contents=check_contents)
ATTENTION = _forward(signatures.ATTENTION, adapt=_positive_scale, train=_train)
PAGED = _forward(signatures.PAGED, adapt=_positive_scale, train=_refuse_training)
TRAINING = Differentiable(
    _forward(signatures.TRAINING),
    Op(signatures.BACKWARD, check=_check, plan=_plan_backward, adapt=resolve_negation),
)


def _released(*arguments: Any) -> None:
    *rows, q_offsets, k_offsets, lse, scale, causal = arguments
    offsets = (q_offsets, q_offsets if k_offsets is None else k_offsets)
    options = (scale, causal, -1, -1, True, False, k_offsets is None)
    ATTENTION.operator.overload(*rows, *offsets, None, lse, *options)


operators.define_released(
    "varlen_attention",
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor? cu_seqlens_q, "
    "Tensor? cu_seqlens_k, Tensor(l!)? lse, float? scale, bool causal) -> ()",
    _released,
)
