"""Does a model's first-use work before its first request."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch

from flashinfer_like.attention_prefill import varlen_attention
from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose
from flashinfer_like.gdn_prefill import chunk_gated_delta_rule
from flashinfer_like.kda_decode import recurrent_kda
from flashinfer_like.kda_prefill import chunk_kda


def warmup(
    device: torch.device | str | int,
    dtype: torch.dtype = torch.bfloat16,
    *,
    key_dim: int = 128,
    value_dim: int = 128,
    decode: bool = True,
    backend: str = "auto",
    attention_dim: int | None = None,
    residuals: bool = False,
    channel_gates: bool = False,
    training: bool = False,
    steps: bool = False,
    layer: bool = False,
    attention_value_dim: int | None = None,
    gdn: bool = True,
    distributed: bool = False,
) -> None:
    """Load, and compile if need be, the kernels that a model will call, before its first request.

    After that, no length, head count, option or state dtype makes those operations compile
    anything. It runs a token of its own through each operation, since the driver only loads a
    kernel on a device that launches it. It returns nothing. By default it covers Gated DeltaNet's
    prefill and one-token decode.

    Args:
        device: Where the model runs. Call this once for each GPU.
        dtype: The dtype of q, k and v.
        key_dim, value_dim: The delta rule's head sizes, K and V.
        decode: Whether the model also takes one-token steps, as with `gated_delta_rule_decode`.
        backend: The `backend` that the model passes to `chunk_gated_delta_rule`.
        attention_dim: The head size with which the model calls `varlen_attention`, or None if it
            does not.
        residuals: Whether the model calls `attend_blocks` and `merge_partial`, forward or backward.
        channel_gates: Whether the model calls `chunk_gated_delta_rule2` or `chunk_kda`. With
            `decode` or `steps`, this covers `recurrent_kda` too.
        training: Also load the backward passes of `chunk_gated_delta_rule`, and of what
            `attention_dim`, `channel_gates` and `layer` add.
        steps: Whether the model calls `gated_delta_rule_mtp`, or decodes with several tokens, an
            fp32 output or a `rounding_seed`.
        layer: Whether the model calls `causal_conv1d` and `gated_rms_norm`.
        attention_value_dim: The head size of attention's values. None means `attention_dim`.
        gdn: False leaves out Gated DeltaNet's own kernels, for a model that does not call it.
        distributed: Whether the model calls `flashinfer_like.distributed`. Warming up needs no
            process group.

    Raises:
        TypeError, ValueError: The device has no kernel for this dtype or head size.
        BuildError: A kernel is not in the cache and could not be compiled.
    """
    sizes = {"key_dim": key_dim, "value_dim": value_dim, "attention_dim": attention_dim}
    sizes["attention_value_dim"] = attention_value_dim
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise ValueError(f"{name} is {size}; it must be at least 1")
    if attention_dim is not None:
        with torch.inference_mode(False), torch.set_grad_enabled(training):
            token = torch.zeros(1, 1, attention_dim, dtype=dtype, device=device)
            value = token.new_zeros(1, 1, attention_value_dim or attention_dim)
            attended = varlen_attention(token, token, value.requires_grad_(training), None)
            if training:
                torch.autograd.grad(attended.sum(), value)
    elif attention_value_dim is not None:
        raise ValueError("attention_dim is None; attention_value_dim needs it")
    if residuals:
        # Importing it registers operators, which other models need not wait for.
        from flashinfer_like.attention_residuals import attend_blocks

        row = torch.zeros(1, 8, dtype=dtype, device=device)
        attend_blocks(row, row)
    if distributed:
        from flashinfer_like.carry.passes import fold, locate

        maps = torch.zeros(2, 1, 64, 32, dtype=torch.float32, device=device)
        fold(maps, locate(maps, 1, 2, 1, None, None, False).covered, 1, reverse=False)
    keys = torch.zeros(1, 1, key_dim, dtype=dtype, device=device)
    values = keys.new_zeros(1, 1, value_dim)
    rules: list[Callable[..., Any]] = [chunk_kda] if channel_gates else []
    if gdn:
        rules.insert(0, partial(chunk_gated_delta_rule, backend=backend))
    for prefill in rules:
        prefill(keys, keys, values)
        if training:
            with torch.inference_mode(False), torch.enable_grad():
                tracked = keys.clone().requires_grad_()
                torch.autograd.grad(prefill(tracked, tracked, values.clone()).sum(), tracked)
    if channel_gates and (decode or steps):
        recurrent_kda(keys[None], keys[None], values[None], keys[None], keys[None, ..., 0])
    state = keys.new_zeros(1, 1, value_dim, key_dim, dtype=torch.float32)
    for tokens, wanted in (1, decode), (2, steps):
        if not (gdn and wanted):
            continue
        q, v = (x.expand(1, tokens, -1, -1).clone() for x in (keys, values))
        gate = state.new_zeros(1, tokens, 1)
        gated_delta_rule_decode_pretranspose(q, q, v, state, gate[0, 0], gate, gate[0, 0], gate)
    if layer:
        from flashinfer_like.layer import causal_conv1d, gated_rms_norm

        with torch.inference_mode(False), torch.set_grad_enabled(training):
            rows = torch.zeros(8, 8, dtype=dtype, device=device, requires_grad=training)
            mixed = cast(torch.Tensor, causal_conv1d(rows, rows[:, :2]))
            normed = gated_rms_norm(mixed, rows, rows[0])
            if training:
                normed.sum().backward()
