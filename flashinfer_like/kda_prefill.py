"""Prefill for the delta rules whose gates differ by channel: GDN-2, and Kimi Linear's KDA."""

from typing import Any

from torch import Tensor

from flashinfer_like._core.host_offsets import HostOffsets
from flashinfer_like.delta.prefill import Result, warn
from flashinfer_like.delta.prepared import PreparedPrefill, takes_arguments_of
from flashinfer_like.dispatch import UseCp
from flashinfer_like.kda.gates import bias_by_head
from flashinfer_like.kda.prefill import OUTPUT, OUTPUT_STATE, PREFILL

__all__ = ["chunk_gated_delta_rule2", "chunk_kda", "prepare_gdn2_prefill", "prepare_kda_prefill"]


def chunk_gated_delta_rule2(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    w: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    output: Tensor | None = None,
    output_state: Tensor | None = None,
    *,
    state_indices: Tensor | None = None,
    max_seqlen: int | None = None,
    backend: str = "auto",
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    beta_is_logit: bool = False,
    cu_seqlens_cpu: HostOffsets | None = None,
    has_initial_state: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    use_cp: UseCp = False,
    _cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
) -> Result:
    """GDN-2 over packed sequences. For each sequence and head, with the state S as [V, K]:

        S = S diag(exp(g_t));   S += (w_t * v_t - S (beta_t * k_t)) k_t^T;   o_t = scale * S q_t

    Args:
        q, k, v: [tokens, own heads, K or V]. The larger of q's and v's head counts, `heads`, must
            be a multiple of the other, and k must have one of the two.
        g: The log decay [tokens, heads, K], from -inf to 0, in fp32, bf16 or fp16. None is zeros.
        beta: The erase gate [tokens, heads, K]. None is ones. Converted if its dtype is not q's.
        w: The write gate [tokens, heads, V], likewise.
        scale: None or 0.0 means K ** -0.5.
        initial_state: [sequences, heads, V, K], or a pool with `state_indices`. None is zeros.
        output_final_state: Whether to write and return the final states.
        cu_seqlens: The sequences' offsets, [sequences + 1]. None means one sequence.
        use_qk_l2norm_in_kernel: Whether to normalise q and k first.
        output: Where to write [tokens, heads, V]. Rows of no sequence become zeros.
        output_state: Where to write the final states. It may be `initial_state`. If None, they
            are allocated in `initial_state`'s dtype, or else in fp32.
        state_indices: Each sequence's slot in both pools. Slot -1 reads zeros and writes nothing.
        max_seqlen: A hint. A wrong or missing one can cost time.
        backend: FlashInfer's. Only "auto" is offered.
        use_gate_in_kernel: g is raw, and the log decay is -exp(A_log) * softplus(g + dt_bias).
        A_log, dt_bias: [heads], and [heads, K] or [heads * K]. A dt_bias of None is zeros.
        lower_bound: Negative. The log decay is then lower_bound * sigmoid(exp(A_log) * (g +
            dt_bias)).
        beta_is_logit: Apply a sigmoid to beta, and not to w.
        cu_seqlens_cpu, has_initial_state, output_state_indices, state_checkpoints,
            checkpoint_cu_starts, checkpoint_every_n_tokens, checkpoint_state_indices, prefix_lens:
            As in `chunk_gated_delta_rule`.
        use_cp, _cp_chunk_len, batch_invariant: Likewise, but by default nothing is cut. With cuts,
            the last bits depend on the batch and on `max_seqlen`.

    Returns:
        The output, or (output, final states) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    _check_backend(backend)
    # In the order of kda.signatures.PREFILL.
    tensors = (
        q, k, v, output, g, beta, w, None, A_log, bias_by_head(dt_bias, k),
        cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, _kept(output_state, output_final_state), state_checkpoints,
        checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
    )  # fmt: skip
    options = (
        scale, output_final_state, use_qk_l2norm_in_kernel, checkpoint_every_n_tokens, use_cp,
        _cp_chunk_len, use_gate_in_kernel, lower_bound, beta_is_logit, batch_invariant,
    )  # fmt: skip
    done = PREFILL.run(tensors, options, max_seqlen, cu_seqlens_cpu)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if output_final_state else done[OUTPUT]
    return result


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    output: Tensor | None = None,
    output_state: Tensor | None = None,
    *,
    state_indices: Tensor | None = None,
    max_seqlen: int | None = None,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    beta_is_logit: bool = False,
    cu_seqlens_cpu: HostOffsets | None = None,
    has_initial_state: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    use_cp: UseCp = False,
    _cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
) -> Result:
    """KDA: `chunk_gated_delta_rule2` where one number is both the erase and the write gate.

    `beta` is [tokens, heads], in fp32, bf16 or fp16 with any strides, and is read as it is. The
    other arguments and the results are the same.
    """
    # In the order of kda.signatures.PREFILL.
    tensors = (
        q, k, v, output, g, None, None, beta, A_log, bias_by_head(dt_bias, k),
        cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, _kept(output_state, output_final_state), state_checkpoints,
        checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
    )  # fmt: skip
    options = (
        scale, output_final_state, use_qk_l2norm_in_kernel, checkpoint_every_n_tokens, use_cp,
        _cp_chunk_len, use_gate_in_kernel, lower_bound, beta_is_logit, batch_invariant,
    )  # fmt: skip
    done = PREFILL.run(tensors, options, max_seqlen, cu_seqlens_cpu)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if output_final_state else done[OUTPUT]
    return result


@takes_arguments_of(chunk_gated_delta_rule2)
def prepare_gdn2_prefill(given: dict[str, Any]) -> PreparedPrefill:
    """What `prepare_gdn_prefill` is to GDN, for a call of `chunk_gated_delta_rule2`."""
    _check_backend(given["backend"])
    return _prepare(given, erase_gate=given["beta"], write_gate=given["w"], beta=None)


@takes_arguments_of(chunk_kda)
def prepare_kda_prefill(given: dict[str, Any]) -> PreparedPrefill:
    """Likewise for `chunk_kda`."""
    return _prepare(given, erase_gate=None, write_gate=None)


def _prepare(given: dict[str, Any], **named: Tensor | None) -> PreparedPrefill:
    named["dt_bias"] = bias_by_head(given["dt_bias"], given["k"])
    named["output_state"] = _kept(given["output_state"], given["output_final_state"], 6)
    return PreparedPrefill(PREFILL, given, **named)


def _check_backend(backend: str) -> None:
    if backend != "auto":
        raise ValueError(f"backend is {backend!r}; it must be 'auto'")


def _kept(output_state: Tensor | None, final_state: bool, stacklevel: int = 4) -> Tensor | None:
    if output_state is not None and not final_state:
        warn("output_state is not written, since output_final_state is False", stacklevel)
        return None
    return output_state
