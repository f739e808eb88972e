"""Runs an eager prefill with per-channel gates."""

from collections.abc import Sequence, Set
from typing import Any

import torch

from flashinfer_like import runtime, shortcuts
from flashinfer_like.gdn import checks, contents
from flashinfer_like.kda import recipe
from flashinfer_like.kda.recipe import NAMES, Recipe
from flashinfer_like.launch import Launch, find_stand_ins
from flashinfer_like.layout import layout_keys

_RANGES = {recipe.G: (-torch.inf, 0), recipe.ERASE: (0, 2), recipe.BETA: (0, 2)}


def run(tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Sequence[Any]:
    """Returns the tensors, in the order of `NAMES`, with the results filled in."""
    q, checking = tensors[0], contents.wanted()
    try:
        sizes = (q.shape, tensors[2].shape, tensors[recipe.BETA] is None)
        key = ("kda", sizes, options, runtime.describe(q.device), runtime.launcher)
        if not checking and (done := shortcuts.take(key, tensors)):
            return done
    except Exception:
        _check(tensors, options)
        raise
    found, stand_ins = _check(tensors, options)
    launch = Launch(runtime.launcher(*found.module), tensors, found.launch, stand_ins)
    if checking:
        _check_contents(launch.tensors, options)
    return shortcuts.run_and_keep(key, launch)


def _check(tensors: tuple[Any, ...], options: tuple[Any, ...]) -> tuple[Recipe, Set[int]]:
    for index, tensor in enumerate(tensors):
        if tensor is not None or index < recipe.OUTPUT:
            checks.require_tensor(NAMES[index], tensor)
    checks.check_options(recipe.gdn_options(*options))
    found = recipe.make_recipe(layout_keys(tensors), options, runtime.describe(tensors[0].device))
    return found, find_stand_ins(tensors, found.launch)


def _check_contents(tensors: Sequence[Any], options: tuple[Any, ...]) -> None:
    """`FLASHINFER_LIKE_CHECK=1`. GDN's checks take the offsets and slots."""
    if tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return
    ungated = [None if index == recipe.BETA else tensor for index, tensor in enumerate(tensors)]
    contents.check(recipe.as_gdn(ungated), recipe.gdn_options(*options), None)
    offsets = tensors[recipe.CU_SEQLENS]
    begin, end = (0, len(tensors[0])) if offsets is None else (int(offsets[0]), int(offsets[-1]))
    for index, (low, high) in _RANGES.items():
        if (gate := tensors[index]) is None:
            continue
        inside = (gate[begin:end] >= low) & (gate[begin:end] <= high)
        if not inside.all():
            token, *rest = (~inside).nonzero()[0].tolist()
            at = [begin + token, *rest]
            raise ValueError(
                f"{NAMES[index]}{at} is {gate[tuple(at)].item():g}; it must lie in "
                f"[{low:g}, {high:g}]" + ", as a logarithm" * (index == recipe.G)
            )
