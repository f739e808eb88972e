"""The prefill in the convention of flash-linear-attention (FLA)."""

import warnings
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import gdn_prefill
from flashinfer_like._core.boundary import is_plain, wants_gradient
from flashinfer_like.dispatch import CHUNK

__all__ = ["chunk_gated_delta_rule"]

# Keywords that cannot change the result, which transformers hands down from a model's forward.
_IRRELEVANT = frozenset({
    "cache_position", "cu_seq_lens_k", "is_causal", "max_length_k", "max_length_q",
    "num_items_in_batch", "output_attentions", "output_hidden_states", "output_router_logits",
    "position_ids", "return_dict", "seq_idx", "use_cache", "chunk_offsets",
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
    chunk_indices: Tensor | None = None,
    cp_context: None = None,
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
        cp_context: Not offered; it must be None.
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
    if "transpose_state_layout" in others:
        if state_v_first:
            raise ValueError("transpose_state_layout is the old name of state_v_first; pass one")
        warnings.warn("transpose_state_layout is now state_v_first", DeprecationWarning, 2)
        state_v_first = bool(others.pop("transpose_state_layout"))
    for name, value in (*others.items(), ("cp_context", cp_context)):
        if name not in _IRRELEVANT and value is not None and value is not False:
            raise TypeError(f"{name} is not supported, and ignoring it might change the result")
    if return_intermediate_states and chunk_size != CHUNK:
        raise ValueError(f"chunk_size is {chunk_size}; return_intermediate_states needs {CHUNK}")
    if scale == 0:
        raise ValueError("scale is 0; it must be nonzero, or None for K ** -0.5")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")
    _check_tensors(q, k, v, g, beta, allow_neg_eigval)
    batch, length = q.shape[:2]
    if cu_seqlens is None:
        cu_seqlens_cpu = None
    elif batch != 1:
        raise ValueError(f"q has a batch of {batch}; with cu_seqlens it must be 1")
    offsets = cu_seqlens if batch == 1 else torch.arange(batch + 1, device=q.device) * length
    if allow_neg_eigval:
        beta = 2 * beta.float().sigmoid()
    if initial_state is not None and initial_state.ndim != 4:
        raise ValueError(f"initial_state has shape {list(initial_state.shape)}; it must be 4-D")
    if initial_state is not None and not state_v_first:
        is_plain("initial_state", initial_state)
        initial_state = initial_state.mT
    more: dict[str, Any] = {}
    if use_gate_in_kernel:
        if A_log is not None and dt_bias is None:
            dt_bias = torch.zeros_like(A_log)
        more = {"use_gate_in_kernel": True, "A_log": A_log, "dt_bias": dt_bias}
    if return_intermediate_states:
        inputs = (q, k, v, g, beta, initial_state, more.get("A_log"), more.get("dt_bias"))
        if wants_gradient(inputs):
            raise ValueError("return_intermediate_states must be False when an input requires grad")
        offsets = torch.arange(2, device=q.device) * length if offsets is None else offsets
        count = batch * -(-length // CHUNK)
        if cu_seqlens is not None and use_graph:
            count += len(offsets) - 2
        elif cu_seqlens is not None:
            count = int(_chunk_starts(offsets if cu_seqlens_cpu is None else cu_seqlens_cpu)[-1])
        starts, entries = _chunk_starts(offsets), torch.arange(1, count + 1, device=q.device)
        # Checkpoint e is the state before chunk e + 1. The last row takes what belongs to none.
        saved = k.new_zeros(count + 1, *v.shape[2:], k.shape[3])
        more |= {
            "state_checkpoints": saved, "checkpoint_every_n_tokens": CHUNK,
            "checkpoint_cu_starts": starts, "checkpoint_state_indices": entries,
        }  # fmt: skip

    result: Any = gdn_prefill.chunk_gated_delta_rule(
        q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), g.flatten(0, 1), beta.flatten(0, 1),
        scale, initial_state, output_final_state, offsets, use_qk_l2norm_in_kernel,
        max_seqlen=length if cu_seqlens_cpu is None else None, cu_seqlens_cpu=cu_seqlens_cpu,
        gate_domain="log", beta_is_logit=use_beta_sigmoid_in_kernel and not allow_neg_eigval,
        **more,
    )  # fmt: skip
    output, *states = result if output_final_state else (result, None)
    if return_intermediate_states:
        firsts = torch.where(starts.diff() > 0, starts[:-1], count)
        saved[firsts] = saved.new_zeros(()) if initial_state is None else initial_state.to(k.dtype)
        states.append(saved[:count].unflatten(0, (batch, -1 if batch else -(-length // CHUNK))))
    states = [state if state is None or state_v_first else state.mT for state in states]
    return output.view(batch, length, *output.shape[1:]), *states


def _chunk_starts(offsets: Tensor) -> Tensor:
    return torch.nn.functional.pad(((offsets.diff() + CHUNK - 1) // CHUNK).cumsum(0), (1, 0))


def _check_tensors(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, read: bool) -> None:
    """Refuse what merging the batch and token dimensions, or `read`ing a tensor, would hide."""
    tensors = ("q", q, 4), ("k", k, 4), ("v", v, 4), ("g", g, 3), ("beta", beta, 3)
    for name, tensor, rank in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
        if tensor.ndim != rank or tensor.shape[:2] != q.shape[:2]:
            wanted = "[B, T, heads, head size]" if rank == 4 else "[B, T, H]"
            shape = list(tensor.shape)
            raise ValueError(f"{name} has shape {shape}; it must be {wanted}, with q's B and T")
        if read or (q.shape[0] != 1 and not tensor.is_contiguous()):  # Merging may copy.
            is_plain(name, tensor)
