"""Turns a command line into the operations that it asks for."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product

from flashinfer_like.cli.tune.operations.attention import (
    Attention,
    AttentionBackward,
    PagedAttention,
)
from flashinfer_like.cli.tune.operations.base import Operation
from flashinfer_like.cli.tune.operations.delta import Backward, Prefill
from flashinfer_like.cli.tune.operations.layer import Conv, Norm
from flashinfer_like.cli.tune.operations.residuals import Residuals
from flashinfer_like.cli.tune.operations.steps import Steps

Pair = tuple[int, int]


def chosen(options: Namespace) -> list[Operation]:
    """Each one once, in the order of --op."""
    return list(dict.fromkeys(found for name in options.op for found in _named(name, options)))


def _named(name: str, options: Namespace) -> Iterator[Operation]:
    if "attention" in name:
        for heads, sizes in product(options.attention_heads, options.attention_size):
            yield from _attention(name, heads, sizes, options)
    elif "residuals" in name:
        backward = name.endswith("backward")
        for sources, queries, width in options.residuals:
            yield Residuals(options.dtype, False, backward, sources, queries, width)
            yield Residuals(options.dtype, True, backward, 1, 1, width)
    else:
        for heads, sizes in product(options.heads, options.head_size):
            yield from _delta_layer(name, heads, sizes, options)


def _attention(name: str, heads: Pair, sizes: Pair, options: Namespace) -> list[Operation]:
    model = options.dtype, heads, sizes
    if name == "attention-backward":
        return [AttentionBackward(*model, deterministic) for deterministic in (True, False)]
    return [Attention(*model) if name == "attention" else PagedAttention(*model, options.context)]


def _delta_layer(name: str, heads: Pair, sizes: Pair, options: Namespace) -> list[Operation]:
    dtype, backward = options.dtype, name.endswith("backward")
    model = dtype, options.rule, heads, sizes
    if name == "prefill":
        return [Prefill(*model, options.fused, options.backend)]
    if name == "backward":
        return [Backward(*model, options.fused, options.backend, x) for x in ("auto", False)]
    if name == "decode":  # GDN's has a choice only for fp32 states.
        return [Steps(*model, "fp32" if options.rule == "gdn" else options.state)]
    if name == "drafts":
        return [Steps(*model, options.state, options.draft_tokens, x) for x in (True, False)]
    if name.startswith("norm"):
        return [Norm(dtype, backward, heads[1], sizes[1])]
    together = 2 * heads[0] * sizes[0] + heads[1] * sizes[1]  # q, k and v
    return [Conv(dtype, backward, channels) for channels in options.channels or [together]]
