"""Prefill for the delta rules whose gates differ by channel: GDN-2, and Kimi Linear's KDA."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like.gdn.call import Result
from flashinfer_like.gdn.checks import FLOATS
from flashinfer_like.kda import call, custom_op
from flashinfer_like.kda.recipe import OUTPUT, OUTPUT_STATE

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

    Returns:
        The output, or (output, final states) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    tensors = (
        q, k, v, output, g, _in_dtype_of(q, beta), _in_dtype_of(q, w), None,
        cu_seqlens, state_indices, initial_state,
    )  # fmt: skip
    options = (scale, output_final_state, use_qk_l2norm_in_kernel, max_seqlen)
    return _run(tensors, output_state, options)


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
    options = (scale, output_final_state, use_qk_l2norm_in_kernel, max_seqlen)
    return _run(tensors, output_state, options)


def _in_dtype_of(q: Tensor, gate: Tensor | None) -> Tensor | None:
    """Anything but a float tensor is left for the checks to name."""
    if not isinstance(gate, Tensor) or not isinstance(q, Tensor) or gate.dtype == q.dtype:
        return gate
    return gate.to(q.dtype) if gate.dtype in FLOATS and q.dtype in FLOATS else gate


def _run(tensors: tuple[Any, ...], output_state: Tensor | None, options: tuple[Any, ...]) -> Result:
    final_state = options[1]
    run = custom_op.trace if torch.compiler.is_compiling() else call.run
    done = run((*tensors, output_state if final_state else None), options)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if final_state else done[OUTPUT]
    return result
