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
    """Compute softmax attention, `softmax(scale * q k^T) v`, within each packed sequence.

    There are Tq queries, Tk keys, N sequences and H query heads. The head sizes D and V are at most
    256, and on CUDA multiples of 8. Offsets, counts and pages have any integer dtype. A sequence's
    last query has the position of its last key. An output row that sees no key, or that belongs to
    no sequence, is zeros.

    The call never synchronises, and can be captured in a CUDA graph. It writes in place only to
    `output`. It has a backward pass for q, k and v, from both results. When one of those requires
    grad, the call refuses `output`, `block_table` and `seqused_k`.

    Args:
        q: [Tq, H, D] in bf16, fp16 or fp32.
        k, v: [Tk, KV heads, D] and [Tk, KV heads, V] in q's dtype. H is a multiple of the KV heads,
            and consecutive query heads share one. With `block_table` they are pools, in which
            [pages, page size] replaces Tk. The page size is a multiple of 16.
        cu_seqlens_q: [N + 1] offsets into q. None means one sequence.
        cu_seqlens_k: [N + 1] offsets into k and v. None means the same as q's. With `block_table`
            it must be None.
        causal: A query sees no key after its own position.
        scale: None or 0 means D ** -0.5.
        max_seqlen: Accepted and not needed, since the device divides the work by the real lengths.
        return_lse: Also return the natural logarithm of each row's sum of exponentials.
        output: [Tq, H, V] in q's dtype, to write into. None allocates it.
        window_size: How many keys a query sees before its own position, and how many after it. -1
            means all. `causal` still applies.
        block_table: [N, entries], each sequence's pages in order. It needs `seqused_k`. None means
            that the keys are packed.
        seqused_k: [N], how many keys each sequence has so far, the new tokens included. The rest
            may hold NaN. None means all of its packed keys.
        deterministic: False allows a faster backward pass, whose last bits vary from run to run.

    Returns:
        The output, [Tq, H, V] in q's dtype, or (output, lse) with `return_lse`. lse is [Tq, H] in
        fp32, and is -inf for a row that sees no key.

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
