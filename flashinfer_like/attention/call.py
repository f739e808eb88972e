"""Runs one attention call."""

from collections.abc import Sequence
from typing import Any

import torch

from flashinfer_like import runtime, shortcuts
from flashinfer_like.attention.recipe import (
    K_OFFSETS,
    LSE,
    NAMES,
    Q_OFFSETS,
    Recipe,
    check_types,
    make_recipe,
)
from flashinfer_like.gdn import contents
from flashinfer_like.launch import Launch, find_stand_ins
from flashinfer_like.layout import layout_keys


def run(
    tensors: tuple[Any, ...], scale: float | None, causal: bool, return_lse: bool
) -> Sequence[Any]:
    """Return `tensors`, which is in the order of `recipe.NAMES`, with the results filled in."""
    q, k = tensors[:2]
    options = (scale, causal, return_lse)
    same_offsets = tensors[K_OFFSETS] is None
    operands = (*tensors[:K_OFFSETS], tensors[Q_OFFSETS], tensors[LSE]) if same_offsets else tensors
    checking = contents.wanted()
    try:
        device = runtime.describe(q.device)
        key = ("attention", q.shape, k.shape, same_offsets, options, device, runtime.launcher)
        done = None if checking else shortcuts.take(key, operands)
    except Exception:
        _check(tensors, *options)
        raise
    if done is not None:
        return done

    recipe = _check(tensors, *options)
    if scale is not None and scale < 0:
        # The kernels take the largest product for the largest score.
        return run((-q, *tensors[1:]), -scale, causal, return_lse)
    if checking:
        _check_offsets(operands)
    stand_ins = find_stand_ins(operands, recipe.launch)
    launch = Launch(runtime.launcher(*recipe.module), operands, recipe.launch, stand_ins)
    return shortcuts.run_and_keep(key, launch)


def _check(tensors: tuple[Any, ...], scale: float | None, causal: bool, return_lse: bool) -> Recipe:
    check_types(tensors, scale, causal, return_lse)
    device = runtime.describe(tensors[0].device)
    return make_recipe(layout_keys(tensors), scale, causal, return_lse, device)


def _check_offsets(tensors: tuple[Any, ...]) -> None:
    if tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return
    for index, rows in ((Q_OFFSETS, tensors[0]), (K_OFFSETS, tensors[1])):
        if tensors[index] is not None:
            contents.check_offsets(NAMES[index], tensors[index].tolist(), len(rows))
