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
    """Stand in for `fla.ops.gated_delta_rule.chunk_gated_delta_rule`.

    Args:
        q, k, v: [B, T, heads, head size]. v may have a multiple of q's and k's heads.
        g, beta: [B, T, H], H being v's heads. g is log(alpha).
        scale: None means K ** -0.5.
        initial_state: [N, H, K, V], read in place. N is B, or what `cu_seqlens` gives.
        output_final_state: Return the final state, in fp32, instead of None.
        use_qk_l2norm_in_kernel: Normalise the rows of q and k.
        use_beta_sigmoid_in_kernel: Apply a sigmoid to beta.
        allow_neg_eigval: Double that sigmoid.
        state_v_first: States are [N, H, V, K]. Its old name is `transpose_state_layout`.
        cu_seqlens: [N + 1] offsets of packed sequences; B must be 1.
        cu_seqlens_cpu: Their host copy, a hint for choosing the route. Unused without them.
        cp_context: FLA's description of this rank's slice, in its contiguous layout. Its offsets
            replace `cu_seqlens`. As in FLA, the call then has no initial or final state.
        return_intermediate_states: Also return the state before each chunk of 64 tokens, as
            [B, chunks, H, K, V] in k's dtype. Packed chunks are counted on the host, which
            synchronises unless `cu_seqlens_cpu` is given, or `use_graph` asks for a fixed bound.
            It is refused when a gradient is wanted.
        chunk_indices, disable_recompute, max_num_seqs, chunk_size: Hints for FLA's own kernels.
        use_gate_in_kernel, A_log, dt_bias: g is raw, and log(alpha) is
            -exp(A_log) * softplus(g + dt_bias). dt_bias may be None. Without the flag, both
            are unused.
        others: Dropped if None, False or known to have no bearing on the result; else refused.

    Returns:
        The output [B, T, H, V] and the final state. A [K, V] state is a transposed view.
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
    """Stand in for `fla.ops.kda.chunk_kda`. It may cut long sequences.

    The arguments that are not listed are those of `chunk_gated_delta_rule`.

    Args:
        g: [B, T, H, K].
        use_gate_in_kernel, A_log, dt_bias, lower_bound: As in `flashinfer_like.chunk_kda`, but
            A_log may be None too. Without the flag, the other three are unused.
        safe_gate: Chooses among FLA's own kernels. Ours takes any gate.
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
    """Stand in for `fla.ops.gdn2.chunk_gdn2`, as `chunk_kda` does for its namesake.

    b is the erase gate [B, T, H, K], and w the write gate [B, T, H, V].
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
