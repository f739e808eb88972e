"""`varlen_attention` as an attention implementation of transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.attention_prefill import varlen_attention
from flashinfer_like.integrations._transformers_masks import NAME, Layout, refusal, with_padding

# The keywords by which transformers' models change the result, and what they mean.
_UNSUPPORTED = {
    "softcap": "a cap on the scores",
    "s_aux": "attention sinks",
    "sinks": "attention sinks",
    "position_bias": "a bias on the scores",
    "head_mask": "a mask of heads",
    "indices": "sparse attention",
    "block_indices": "sparse attention",
    "read_index": "continuous batching",
    "block_table": "continuous batching",
}


def selector(original: Callable[..., Any]) -> Callable[..., Any]:
    """A model's check of an implementation's name, which takes ours for a FlashAttention kernel."""

    def select(self: Any, attn_implementation: str | None, *more: Any, **given: Any) -> Any:
        if attn_implementation != NAME:
            return original(self, attn_implementation, *more, **given)
        if not self._can_set_attn_implementation():
            raise refusal(f"{type(self).__name__}, which does not use the attention interface")
        return NAME

    return select


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **given: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size], and returns [batch, tokens, heads, size]."""
    for name, meaning in _UNSUPPORTED.items():
        if given.get(name) is not None:
            raise refusal(f"{name}, which is {meaning}")
    if dropout:
        raise refusal(f"a dropout of {dropout}")
    if given.get("output_attentions"):
        raise refusal("output_attentions")
    if query.shape[0] != key.shape[0]:
        raise refusal(f"a batch of {query.shape[0]} rows of queries on {key.shape[0]} of keys")
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)

    layout = _layout_of(module, query, key, attention_mask, given)
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if layout.key_order is not None:
        k, v = _reordered(k, layout.key_order), _reordered(v, layout.key_order)
    if layout.query_order is not None:
        q = _reordered(q, layout.query_order)
    output = _attend_rows(q, k, v, layout, scaling, _packing(q, k, layout, given))
    if layout.query_order is not None:
        output = _reordered(output, layout.query_order.argsort(1))
    return output.contiguous(), None


def _layout_of(
    module: torch.nn.Module, query: Tensor, key: Tensor, mask: object, given: dict[str, Any]
) -> Layout:
    lengths = query.shape[2], key.shape[2]
    if isinstance(mask, Layout):
        if mask.spans is not None and mask.lengths != lengths:
            raise refusal(f"a mask for {mask.lengths} queries and keys in a layer of {lengths}")
        return mask
    # A model that makes no mask describes its layers as it would to FlashAttention.
    causal, size = given.get("is_causal"), given.get("sliding_window")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    layout = Layout(bool(causal), (-1, -1) if size is None else (size - 1, size - 1), lengths)
    if mask is None:
        return layout
    if not isinstance(mask, Tensor):
        raise refusal(f"an attention_mask that is a {type(mask).__name__}")
    if mask.is_floating_point() or mask.shape != (len(key), lengths[1]):
        raise refusal(f"a custom {mask.ndim}D attention_mask")
    return with_padding(layout, mask.bool(), lengths[1] - lengths[0], len(key), key.device)


def _packing(
    q: Tensor, k: Tensor, layout: Layout, given: dict[str, Any]
) -> tuple[Tensor, Tensor | None] | None:
    """The offsets of the queries and of the keys, if the rows hold packed sequences."""
    q_offsets, k_offsets = given.get("cu_seq_lens_q"), given.get("cu_seq_lens_k")
    if q_offsets is None:
        return None if layout.offsets is None else (layout.offsets, None)
    cached = layout.causal and q.shape[1] != k.shape[1]
    if cached and len(q_offsets) == 2 and len(q) == 1:
        return None
    if cached:
        raise refusal("several sequences in cu_seq_lens_q with a cache that holds other keys")
    if layout.spans is not None:
        raise refusal("cu_seq_lens_q together with an attention_mask")
    if k_offsets is None or k_offsets is q_offsets:
        return q_offsets.to(q.device), None
    return q_offsets.to(q.device), k_offsets.to(q.device)


def _reordered(rows: Tensor, order: Tensor) -> Tensor:
    return rows.gather(1, order[:, :, None, None].expand_as(rows))


def _attend_rows(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Layout,
    scale: float | None,
    packing: tuple[Tensor, Tensor | None] | None,
) -> Tensor:
    """All are [batch, tokens, heads, size]."""
    (batch, queries, heads, _), (_, keys, kv_heads, _) = q.shape, k.shape
    spans = layout.spans
    # A cache keeps each head's tokens together, so its rows cannot be joined without a copy.
    # With each head as a sequence of its own, only the few queries are copied.
    by_head = packing is None and batch > 1 and queries * heads < keys * kv_heads
    by_head = by_head and queries < keys and k.transpose(1, 2).is_contiguous()
    if by_head:
        q, k, v = (x.unflatten(2, (kv_heads, -1)).transpose(1, 2).flatten(0, 1) for x in (q, k, v))
        spans = None if spans is None else spans.repeat_interleave(kv_heads, 1)
    output = varlen_attention(
        q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1),
        *(packing or _offsets(len(q), queries, keys, spans, q.device)),
        causal=layout.causal, window_size=layout.window, scale=scale,
    )  # fmt: skip
    if by_head:
        return torch.unflatten(output, 0, (batch, kv_heads, queries)).transpose(1, 2).flatten(2, 3)
    return torch.unflatten(output, 0, (batch, queries))


def _offsets(
    rows: int, queries: int, keys: int, spans: Tensor | None, device: torch.device
) -> tuple[Tensor | None, Tensor | None]:
    if spans is None and rows == 1:
        return None, None
    index = torch.arange(rows + (spans is None), device=device)
    if spans is None:
        return index * queries, None if keys == queries else index * keys
    (q_begin, q_end), (k_begin, k_end) = spans[:2] + index * queries, spans[2:] + index * keys
    # Between two rows lie a sequence of padding keys with no query, and one of queries with no key.
    q_offsets = torch.stack([q_begin, q_end, q_end], 1)
    k_offsets = torch.stack([k_begin, k_end, k_begin.roll(-1)], 1)
    return q_offsets.flatten()[:-1], k_offsets.flatten()[:-1]
