"""The prefill in the convention of flash-linear-attention (FLA)."""

from typing import cast

import torch
from torch import Tensor

from flashinfer_like import gdn_prefill

__all__ = ["chunk_gated_delta_rule"]

# Keywords that cannot change the result: FLA's hints for its own kernels, then those that
# transformers hands down from a model's forward.
_IRRELEVANT = frozenset({
    "chunk_indices", "chunk_offsets", "chunk_size", "disable_recompute", "max_num_seqs",
    "use_graph",
    "cache_position", "cu_seq_lens_k", "is_causal", "max_length_k", "max_length_q",
    "num_items_in_batch", "output_attentions", "output_hidden_states", "output_router_logits",
    "position_ids", "return_dict", "seq_idx", "use_cache",
})  # fmt: skip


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
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **others: object,
) -> tuple[Tensor, Tensor | None]:
    """Stand in for `fla.ops.gated_delta_rule.chunk_gated_delta_rule`, without a backward.

    Args:
        q, k, v: [B, T, heads, head size]. v may have a multiple of q's and k's heads.
        g, beta: [B, T, H], H being v's heads. g is log(alpha).
        scale: None means K ** -0.5.
        initial_state: [N, H, K, V], read in place. N is B, or what `cu_seqlens` gives.
        output_final_state: Return the final state, in fp32, instead of None.
        use_qk_l2norm_in_kernel: Normalise the rows of q and k.
        use_beta_sigmoid_in_kernel: Apply a sigmoid to beta.
        allow_neg_eigval: Double that sigmoid.
        state_v_first: States are [N, H, V, K].
        cu_seqlens: [N + 1] offsets of packed sequences; B must be 1.
        cu_seqlens_cpu: Their host copy, a hint for choosing the route.
        use_gate_in_kernel, A_log, dt_bias: g is raw, and log(alpha) is
            -exp(A_log) * softplus(g + dt_bias). dt_bias may be None.
        others: Dropped if None, False or known to have no bearing on the result; else refused.

    Returns:
        The output [B, T, H, V] and the final state. A [K, V] state is a transposed view.
    """
    for name, value in others.items():
        if name not in _IRRELEVANT and value is not None and value is not False:
            raise TypeError(f"{name} is not supported, and ignoring it might change the result")
    _check_shapes(q, k, v, g, beta, initial_state)
    if scale == 0:
        raise ValueError("scale is 0; it must be nonzero, or None for K ** -0.5")
    batch, length = q.shape[:2]
    if batch != 1:
        if cu_seqlens is not None:
            raise ValueError(f"q has a batch of {batch}; with cu_seqlens it must be 1")
        cu_seqlens = torch.arange(batch + 1, device=q.device) * length
    if allow_neg_eigval:
        if not use_beta_sigmoid_in_kernel:
            raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")
        beta, use_beta_sigmoid_in_kernel = 2 * beta.float().sigmoid(), False
    if use_gate_in_kernel and A_log is not None and dt_bias is None:
        dt_bias = torch.zeros_like(A_log)
    if initial_state is not None and not state_v_first:
        initial_state = initial_state.mT

    result = gdn_prefill.chunk_gated_delta_rule(
        q.flatten(0, 1),
        k.flatten(0, 1),
        v.flatten(0, 1),
        g.flatten(0, 1),
        beta.flatten(0, 1),
        scale,
        initial_state,
        output_final_state,
        cu_seqlens,
        use_qk_l2norm_in_kernel,
        max_seqlen=length if cu_seqlens_cpu is None else None,
        gate_domain="log",
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        beta_is_logit=use_beta_sigmoid_in_kernel,
        cu_seqlens_cpu=cu_seqlens_cpu,
    )
    if not output_final_state:
        return cast(Tensor, result).unflatten(0, (batch, length)), None
    output, state = result
    return output.unflatten(0, (batch, length)), state if state_v_first else state.mT


def _check_shapes(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None
) -> None:
    """Refuse what merging the batch and token dimensions would hide."""
    tensors = ("q", q, 4), ("k", k, 4), ("v", v, 4), ("g", g, 3), ("beta", beta, 3)
    for name, tensor, rank in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
        if tensor.ndim != rank or tensor.shape[:2] != q.shape[:2]:
            wanted = "[B, T, heads, head size]" if rank == 4 else "[B, T, H]"
            raise ValueError(
                f"{name} has shape {list(tensor.shape)}; it must be {wanted}, with q's B and T"
            )
    if initial_state is not None and initial_state.ndim != 4:
        raise ValueError(
            f"initial_state has shape {list(initial_state.shape)}; it must have four dimensions"
        )
