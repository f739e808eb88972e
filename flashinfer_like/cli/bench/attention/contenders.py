"""Our call and the peers', each in its quickest form. They all read the same tensors in place."""

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flashinfer_like import varlen_attention
from flashinfer_like.cli.bench.attention.cases import Inputs
from flashinfer_like.cli.measuring.timing import OnError, reported

# It gives [tokens, heads, size], or that with the tokens split by sequence.
Call = Callable[[], Tensor]

OURS = ("ours", "ours_quick")
FA4 = "flash_attn.cute"


def bind_ours(q: Tensor, k: Tensor, v: Tensor, *offsets: Tensor, **options: Any) -> Call:
    output = None if q.requires_grad else q.new_empty(*q.shape[:2], v.shape[-1])
    return lambda: varlen_attention(q, k, v, *offsets, output=output, **options)


def bind_fa4(function: str, *qkv: Tensor, window: int, **options: Any) -> Call:
    attend = getattr(importlib.import_module(FA4), function)
    # It takes a single -1 for a bound, so an open side must be None.
    window_size = (None if window < 0 else window, None)
    return lambda: attend(*qkv, window_size=window_size, **options)[0]


def _ours(
    deterministic: bool, inputs: Inputs, lengths: Sequence[int], causal: bool, window: int
) -> Call:
    return bind_ours(*inputs, causal=causal, window_size=(window, -1), deterministic=deterministic)


def _batched(inputs: Inputs, sequences: int) -> list[Tensor]:
    """Views as [sequences, tokens, heads, size]."""
    return [rows.unflatten(0, (sequences, -1)) for rows in inputs[:3]]


def _fa4(inputs: Inputs, lengths: Sequence[int], causal: bool, window: int) -> Call:
    bind = functools.partial(bind_fa4, causal=causal, window=window)
    if len(set(lengths)) == 1:
        return bind("flash_attn_func", *_batched(inputs, len(lengths)))
    return bind(
        "flash_attn_varlen_func",
        *inputs[:3],
        cu_seqlens_q=inputs[3],
        cu_seqlens_k=inputs[3],
        max_seqlen_q=max(lengths),
        max_seqlen_k=max(lengths),
    )


def _sdpa(
    backend: SDPBackend, inputs: Inputs, lengths: Sequence[int], causal: bool, window: int
) -> Call | None:
    if len(set(lengths)) > 1 or window >= 0:
        return None
    q, k, v = (rows.transpose(1, 2) for rows in _batched(inputs, len(lengths)))
    if backend == SDPBackend.FLASH_ATTENTION and k.shape != v.shape:
        return None

    def call() -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape != k.shape
            ).transpose(1, 2)

    return call


def _flex(inputs: Inputs, lengths: Sequence[int], causal: bool, window: int) -> Call:
    from torch.nn.attention import flex_attention as flex

    ragged = len(set(lengths)) > 1
    q, k, v = (rows.transpose(1, 2) for rows in _batched(inputs, 1 if ragged else len(lengths)))
    documents = torch.repeat_interleave(inputs[3].diff())

    def earlier(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return query >= key

    def together(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return documents[query] == documents[key]

    def near(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return query - key <= window

    mask = None
    if rules := [earlier] * causal + [together] * ragged + [near] * (window >= 0):
        sees = flex.and_masks(*rules)
        mask = flex.create_block_mask(sees, None, None, q.shape[2], k.shape[2], device=q.device)
    # Each shape gets kernels of its own, and past a few torch would stop compiling.
    torch.compiler.reset()
    compiled: Callable[..., Tensor] = torch.compile(flex.flex_attention, dynamic=False)
    return lambda: compiled(q, k, v, block_mask=mask, enable_gqa=q.shape != k.shape).transpose(1, 2)


# Each gives None for a batch that it does not take.
CONTENDERS: dict[str, Callable[[Inputs, Sequence[int], bool, int], Call | None]] = {
    "ours": functools.partial(_ours, True),
    "ours_quick": functools.partial(_ours, False),
    "fa4": _fa4,
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "flex": _flex,
    "flash": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION),
}
PEERS = [name for name in CONTENDERS if name not in OURS]


def prepare(
    names: Iterable[str],
    inputs: Inputs,
    lengths: Sequence[int],
    causal: bool,
    on_error: OnError,
    window: int = -1,
) -> dict[str, Call]:
    """The calls of the contenders that take this batch."""
    calls = {}
    for name in names:
        with reported(name, on_error):
            if call := CONTENDERS[name](inputs, lengths, causal, window):
                calls[name] = call
    return calls
