"""Prefill for the delta rules whose gates differ by channel: GDN-2, and Kimi Linear's KDA."""

from torch import Tensor

from flashinfer_like._core.call import Values
from flashinfer_like.delta.prefill import Result, warn
from flashinfer_like.kda.prefill import OUTPUT, OUTPUT_STATE, PREFILL

__all__ = ["chunk_gated_delta_rule2", "chunk_kda"]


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
        max_seqlen: A hint. A wrong or missing one can cost time, and changes no result.
        backend: FlashInfer's. Only "auto" is offered.

    Returns:
        The output, or (output, final states) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if backend != "auto":
        raise ValueError(f"backend is {backend!r}; it must be 'auto'")
    tensors = (q, k, v, output, g, beta, w, None, cu_seqlens, state_indices, initial_state)
    options = (scale, output_final_state, use_qk_l2norm_in_kernel)
    return _run(tensors, output_state, options, max_seqlen)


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
) -> Result:
    """KDA: `chunk_gated_delta_rule2` where one number is both the erase and the write gate.

    `beta` is [tokens, heads], in fp32, bf16 or fp16 with any strides, and is read as it is. The
    other arguments and the results are the same.
    """
    tensors = (q, k, v, output, g, None, None, beta, cu_seqlens, state_indices, initial_state)
    options = (scale, output_final_state, use_qk_l2norm_in_kernel)
    return _run(tensors, output_state, options, max_seqlen)


def _run(tensors: Values, output_state: Tensor | None, options: Values, hint: int | None) -> Result:
    final_state = options[1]
    if output_state is not None and not final_state:
        warn("output_state is not written, since output_final_state is False", stacklevel=4)
        output_state = None
    done = PREFILL.run((*tensors, output_state), options, hint)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if final_state else done[OUTPUT]
    return result
