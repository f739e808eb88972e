"""Softmax attention over packed sequences, for the layers of a hybrid model that have it."""

from typing import Literal, overload

from torch import Tensor

from flashinfer_like._core.checks import MAX_SEQLEN, check_option
from flashinfer_like._core.signature import Option
from flashinfer_like.attention.passes import ATTENTION, LSE, OUTPUT, PAGED

__all__ = ["varlen_attention"]

_SIDES = (Option("window_size[0]", "SymInt"), Option("window_size[1]", "SymInt"))


@overload
def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = ..., *, causal: bool = ..., scale: float | None = ...,
    max_seqlen: int | None = ..., return_lse: Literal[False] = ..., output: Tensor | None = ...,
    window_size: tuple[int, int] = ..., block_table: Tensor | None = ...,
    seqused_k: Tensor | None = ..., deterministic: bool = ...,
) -> Tensor: ...  # fmt: skip
@overload
def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None = ..., *, causal: bool = ..., scale: float | None = ...,
    max_seqlen: int | None = ..., return_lse: Literal[True], output: Tensor | None = ...,
    window_size: tuple[int, int] = ..., block_table: Tensor | None = ...,
    seqused_k: Tensor | None = ..., deterministic: bool = ...,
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
    window_size: tuple[int, int] = (-1, -1),
    block_table: Tensor | None = None,
    seqused_k: Tensor | None = None,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Compute softmax(scale * q k^T) v within each sequence, without synchronising.

    A sequence's last query has the position of its last key. A row that sees no key, or that
    belongs to no sequence, is zeros. Gradients flow to q, k and v from both results, unless
    `output`, `block_table` or `seqused_k` is given.

    Args:
        q: [Tq, H, D], in bf16, fp16 or fp32.
        k, v: [Tk, KV heads, D] and [Tk, KV heads, V]. Consecutive query heads share a KV head.
            With `block_table`, [pages, page size] replaces Tk, and a page is a multiple of 16 keys.
        cu_seqlens_q: [N + 1] offsets into q. None means one sequence.
        cu_seqlens_k: [N + 1] offsets into k and v. None means the same as q's. With `block_table`
            it must be None.
        causal: A query sees no key after its own position.
        scale: None or 0 means D ** -0.5.
        max_seqlen: A hint that no kernel needs: the work is divided by the real lengths.
        return_lse: Also return the natural log of each row's sum of exponentials, as [Tq, H] in
            fp32. It is -inf for a row that sees no key.
        output: [Tq, H, V], to write into.
        window_size: How many keys a query sees before its own position, and after it. -1 means
            all. `causal` still applies.
        block_table: [N, entries], each sequence's pages in order. It needs `seqused_k`.
        seqused_k: [N], how many of its keys each sequence has so far. The rest may hold NaN.
        deterministic: False allows a quicker backward pass, whose last bits vary from run to run.

    Returns:
        The output, or the output and the log-sum-exp.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if max_seqlen is not None and type(max_seqlen) is not int:
        check_option(MAX_SEQLEN, max_seqlen)
    if not isinstance(window_size, (tuple, list)) or len(window_size) != 2:
        raise TypeError(f"window_size is {window_size!r}; it must be a pair of ints")
    if type(window_size[0]) is not int or type(window_size[1]) is not int:
        for side, keys in zip(_SIDES, window_size, strict=True):
            check_option(side, keys)
    same = cu_seqlens_k is None
    options = (scale, causal, *window_size, deterministic, return_lse, same)
    if block_table is None:
        offsets = (cu_seqlens_q, cu_seqlens_q if same else cu_seqlens_k)
        done = ATTENTION.run(
            (q, k, v, None, None, output, *offsets, seqused_k, None, None), options
        )
    else:
        layout = (cu_seqlens_q, cu_seqlens_k, seqused_k, block_table)
        done = PAGED.run((q, None, None, k, v, output, *layout, None), options)
    result: Tensor = done[OUTPUT]
    return (result, done[LSE]) if return_lse else result
