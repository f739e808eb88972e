"""Softmax attention over packed sequences, for the layers of a hybrid model that have it."""

from typing import Literal, overload

from torch import Tensor

from flashinfer_like._core.checks import MAX_SEQLEN, check_option
from flashinfer_like.attention.forward import ATTENTION, LSE, OUTPUT

__all__ = ["varlen_attention"]


@overload
def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = ..., *, causal: bool = ..., scale: float | None = ...,
    max_seqlen: int | None = ..., return_lse: Literal[False] = ..., output: Tensor | None = ...,
) -> Tensor: ...  # fmt: skip
@overload
def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = ..., *, causal: bool = ..., scale: float | None = ...,
    max_seqlen: int | None = ..., return_lse: Literal[True], output: Tensor | None = ...,
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = None,
    *,
    causal: bool = True,
    scale: float | None = None,
    max_seqlen: int | None = None,
    return_lse: bool = False,
    output: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Compute softmax(scale * q k^T) v within each sequence, without synchronising.

    A row that sees no key, or that belongs to no sequence, is zeros. docs/attention.md has the
    full rules.

    Args:
        q: [Tq, H, D], in bf16, fp16 or fp32.
        k, v: [Tk, KV heads, D]. Consecutive query heads share a KV head.
        cu_seqlens_q: [N + 1] offsets into q. None means one sequence.
        cu_seqlens_k: [N + 1] offsets into k and v. None means the same as q's.
        causal: A sequence's last query sees all its keys, and each earlier query one fewer.
        scale: None or 0 means D ** -0.5.
        max_seqlen: A hint that no kernel needs: the work is divided by the real lengths.
        return_lse: Also return the natural log of each row's sum of exponentials, as [Tq, H] in
            fp32. It is -inf for a row that sees no key.
        output: [Tq, H, D], to write into.

    Returns:
        The output, or the output and the log-sum-exp.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if max_seqlen is not None and type(max_seqlen) is not int:
        check_option(MAX_SEQLEN, max_seqlen)
    same = cu_seqlens_k is None
    tensors = (q, k, v, output, cu_seqlens_q, cu_seqlens_q if same else cu_seqlens_k, None)
    done = ATTENTION.run(tensors, (scale, causal, return_lse, same))
    result: Tensor = done[OUTPUT]
    return (result, done[LSE]) if return_lse else result
