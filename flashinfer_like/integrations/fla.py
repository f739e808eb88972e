"""The prefills in the convention of flash-linear-attention (FLA)."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like import gdn_prefill, kda_prefill
from flashinfer_like.dispatch import CHUNK
from flashinfer_like.integrations._fla_calls import Call, squashed

__all__ = ["chunk_gated_delta_rule", "chunk_gdn2", "chunk_kda"]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = CHUNK,
    **others: object,
) -> tuple[Any, ...]:
    """Stand in for `fla.ops.gated_delta_rule.chunk_gated_delta_rule`, with its arguments.

    It computes `flashinfer_like.chunk_gated_delta_rule`, and has that function's head sizes and
    backward pass. It writes none of its arguments. There are B rows of T tokens, N sequences and H
    value heads.

    Args:
        q, k, v: [B, T, heads, K], [B, T, heads, K] and [B, T, H, V], all bf16 or all fp16. The CPU
            also takes fp32. H is a multiple of q's and k's heads.
        g, beta: [B, T, H] in fp32, bf16 or fp16. g is the log decay, from -inf to 0.
        scale: None means K ** -0.5. 0 is refused.
        initial_state: [N, H, K, V] in fp32, bf16 or fp16, where N is B or the count that
            `cu_seqlens` gives. None means zeros.
        output_final_state: Return the final states, in fp32, in place of None.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        use_beta_sigmoid_in_kernel: Apply a sigmoid to beta first.
        allow_neg_eigval: Double that sigmoid. It needs `use_beta_sigmoid_in_kernel`.
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`. Without it, A_log and dt_bias are unused.
        A_log, dt_bias: [H]. A dt_bias of None means zeros.
        state_v_first: States are [N, H, V, K]. The deprecated `transpose_state_layout` means the
            same.
        cu_seqlens: [N + 1] integer offsets of packed sequences, for which B must be 1. None makes
            each row a sequence.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, as a hint, or None.
        cp_context: FLA's description of this rank's slice, in its contiguous layout, or None. Its
            offsets replace `cu_seqlens`. As in FLA, the call then has no initial or final state.
        return_intermediate_states: Also return the state before each chunk of 64 tokens, as
            [B, chunks, H, K, V] in k's dtype. It is refused when an input requires grad. With
            `cu_seqlens`, counting the chunks synchronises, unless `cu_seqlens_cpu` or `use_graph`
            is given.
        use_graph: Size the intermediate states by a bound that needs no synchronisation.
        chunk_size: It must be 64 with `return_intermediate_states`, and is otherwise unused.
        chunk_indices, disable_recompute, max_num_seqs: Unused. They steer FLA's own kernels.
        others: Any other keyword is dropped if it is None, False or known not to affect the result.
            Otherwise it is refused.

    Returns:
        The output [B, T, H, V] in q's dtype, and the final states or None. The intermediate states
        come third. States of shape [K, V] are transposed views.

    Raises:
        TypeError, ValueError: An argument is wrong or not supported.
    """
    call = Call(
        scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, state_v_first,
        cu_seqlens, cu_seqlens_cpu, return_intermediate_states, use_graph, chunk_size,
        cp_context, others,
    )  # fmt: skip
    beta, more = squashed(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    if use_gate_in_kernel:
        if A_log is not None and dt_bias is None:
            dt_bias = torch.zeros_like(A_log)
        more |= {"use_gate_in_kernel": True, "A_log": A_log, "dt_bias": dt_bias}
    tensors = {"q": q, "k": k, "v": v, "g": g, "beta": beta}
    more["gate_domain"] = "log"
    return call.run(gdn_prefill.chunk_gated_delta_rule, tensors, ("g", "beta"), more)


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = CHUNK,
    **others: object,
) -> tuple[Any, ...]:
    """Stand in for `fla.ops.kda.chunk_kda`, with its arguments.

    It computes `flashinfer_like.chunk_kda` with `use_cp="auto"`, and has that function's head sizes
    and backward pass. It writes none of its arguments. There are B rows of T tokens, N sequences
    and H value heads.

    Args:
        q, k, v: [B, T, heads, K], [B, T, heads, K] and [B, T, H, V], all bf16 or all fp16. The CPU
            also takes fp32. H is a multiple of q's and k's heads.
        g, beta: [B, T, H, K] and [B, T, H] in fp32, bf16 or fp16. g is the log decay, from -inf to
            0.
        scale: None means K ** -0.5. 0 is refused.
        initial_state: [N, H, K, V] in fp32, bf16 or fp16, where N is B or the count that
            `cu_seqlens` gives. None means zeros.
        output_final_state: Return the final states, in fp32, in place of None.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        use_beta_sigmoid_in_kernel: Apply a sigmoid to beta first.
        allow_neg_eigval: Double that sigmoid. It needs `use_beta_sigmoid_in_kernel`.
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`. Without it, A_log, dt_bias and lower_bound are
            unused.
        A_log, dt_bias: [H], and [H, K] or [H * K]. None means zeros.
        lower_bound: None, or a negative number. The log decay is then
            `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        safe_gate: With `use_gate_in_kernel` it requires `lower_bound`, as in FLA. It has no other
            effect, since these kernels take any gate.
        state_v_first: States are [N, H, V, K]. The deprecated `transpose_state_layout` means the
            same.
        cu_seqlens: [N + 1] integer offsets of packed sequences, for which B must be 1. None makes
            each row a sequence.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, as a hint, or None.
        cp_context: FLA's description of this rank's slice, in its contiguous layout, or None. Its
            offsets replace `cu_seqlens`. As in FLA, the call then has no initial or final state.
        return_intermediate_states: Also return the state before each chunk of 64 tokens, as
            [B, chunks, H, K, V] in k's dtype. It is refused when an input requires grad. With
            `cu_seqlens`, counting the chunks synchronises, unless `cu_seqlens_cpu` or `use_graph`
            is given.
        use_graph: Size the intermediate states by a bound that needs no synchronisation.
        chunk_size: It must be 64 with `return_intermediate_states`, and is otherwise unused.
        disable_recompute, max_num_seqs: Unused. They steer FLA's own kernels.
        others: Any other keyword is dropped if it is None, False or known not to affect the result.
            Otherwise it is refused.

    Returns:
        The output [B, T, H, V] in q's dtype, and the final states or None. The intermediate states
        come third. States of shape [K, V] are transposed views.

    Raises:
        TypeError, ValueError: An argument is wrong or not supported.
    """
    call = Call(
        scale, _in_fp32(initial_state), output_final_state, use_qk_l2norm_in_kernel, state_v_first,
        cu_seqlens, cu_seqlens_cpu, return_intermediate_states, use_graph, chunk_size,
        cp_context, others,
    )  # fmt: skip
    beta, more = squashed(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    more |= _channel_options(g, use_gate_in_kernel, A_log, dt_bias, lower_bound, safe_gate)
    tensors = {"q": q, "k": k, "v": v, "g": g, "beta": beta}
    return call.run(kda_prefill.chunk_kda, tensors, ("beta",), more)


def chunk_gdn2(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    b: Tensor,
    w: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cp_context: Any = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = CHUNK,
    **others: object,
) -> tuple[Any, ...]:
    """Stand in for `fla.ops.gdn2.chunk_gdn2`, with its arguments.

    It computes `flashinfer_like.chunk_gated_delta_rule2` with `use_cp="auto"`, and has that
    function's head sizes and backward pass. It writes none of its arguments. There are B rows of T
    tokens, N sequences and H value heads.

    Args:
        q, k, v: [B, T, heads, K], [B, T, heads, K] and [B, T, H, V], all bf16 or all fp16. The CPU
            also takes fp32. H is a multiple of q's and k's heads.
        g: [B, T, H, K] in fp32, bf16 or fp16: the log decay, from -inf to 0.
        b, w: The erase gate [B, T, H, K] and the write gate [B, T, H, V]. They are converted to q's
            dtype if they have another.
        scale: None means K ** -0.5. 0 is refused.
        initial_state: [N, H, K, V] in fp32, bf16 or fp16, where N is B or the count that
            `cu_seqlens` gives. None means zeros.
        output_final_state: Return the final states, in fp32, in place of None.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`. Without it, A_log, dt_bias and lower_bound are
            unused.
        A_log, dt_bias: [H], and [H, K] or [H * K]. None means zeros.
        lower_bound: None, or a negative number. The log decay is then
            `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        safe_gate: With `use_gate_in_kernel` it requires `lower_bound`, as in FLA. It has no other
            effect, since these kernels take any gate.
        state_v_first: States are [N, H, V, K]. The deprecated `transpose_state_layout` means the
            same.
        cu_seqlens: [N + 1] integer offsets of packed sequences, for which B must be 1. None makes
            each row a sequence.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, as a hint, or None.
        cp_context: FLA's description of this rank's slice, in its contiguous layout, or None. Its
            offsets replace `cu_seqlens`. As in FLA, the call then has no initial or final state.
        return_intermediate_states: Also return the state before each chunk of 64 tokens, as
            [B, chunks, H, K, V] in k's dtype. It is refused when an input requires grad. With
            `cu_seqlens`, counting the chunks synchronises, unless `cu_seqlens_cpu` is given.
        chunk_size: It must be 64 with `return_intermediate_states`, and is otherwise unused.
        disable_recompute: Unused. It steers FLA's own kernels.
        others: Any other keyword is dropped if it is None, False or known not to affect the result.
            Otherwise it is refused.

    Returns:
        The output [B, T, H, V] in q's dtype, and the final states or None. The intermediate states
        come third. States of shape [K, V] are transposed views.

    Raises:
        TypeError, ValueError: An argument is wrong or not supported.
    """
    call = Call(
        scale, _in_fp32(initial_state), output_final_state, use_qk_l2norm_in_kernel, state_v_first,
        cu_seqlens, cu_seqlens_cpu, return_intermediate_states, False, chunk_size,
        cp_context, others,
    )  # fmt: skip
    more = _channel_options(g, use_gate_in_kernel, A_log, dt_bias, lower_bound, safe_gate)
    tensors = {"q": q, "k": k, "v": v, "g": g, "b": b, "w": w}
    return call.run(kda_prefill.chunk_gated_delta_rule2, tensors, (), more)


def _in_fp32(state: Tensor | None) -> Tensor | None:
    """These rules would return a final state in its dtype."""
    return state.float() if isinstance(state, Tensor) and state.itemsize < 4 else state


def _channel_options(
    g: Tensor,
    raw: bool,
    A_log: Tensor | None,
    dt_bias: Tensor | None,
    lower_bound: float | None,
    safe_gate: bool,
) -> dict[str, Any]:
    if not raw:
        return {"use_cp": "auto"}
    if safe_gate and lower_bound is None:
        raise ValueError("lower_bound is None; safe_gate=True with use_gate_in_kernel needs it")
    if A_log is None and isinstance(g, Tensor):
        A_log = g.new_zeros(g.shape[2:3])
    gates = {"A_log": A_log, "dt_bias": dt_bias, "lower_bound": lower_bound}
    return {"use_cp": "auto", "use_gate_in_kernel": True, **gates}
