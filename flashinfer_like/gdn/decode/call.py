"""Runs one decode step."""

from collections.abc import Set
from typing import Any

from torch import Tensor

from flashinfer_like import runtime, shortcuts
from flashinfer_like.gdn import contents
from flashinfer_like.gdn.decode import cpu
from flashinfer_like.gdn.decode.contents import check as check_contents
from flashinfer_like.gdn.decode.recipe import OUTPUT, Recipe, check_types, make_recipe
from flashinfer_like.launch import Launch, find_stand_ins
from flashinfer_like.layout import layout_keys


def run(tensors: tuple[Any, ...], scale: float | None, l2norm: bool) -> Tensor:
    """Update the state and return the output. `tensors` is in the order of `recipe.names`."""
    q = tensors[0]
    checking = contents.wanted()
    try:
        key = ("decode", q.shape, scale, l2norm, runtime.describe(q.device), runtime.launcher)
        done = None if checking else shortcuts.take(key, tensors)
    except Exception:
        _check(tensors, scale, l2norm)
        raise
    if done is None:
        recipe, stand_ins = _check(tensors, scale, l2norm)
        if checking:
            check_contents(tensors)
        launcher = cpu.step if recipe.module is None else runtime.launcher(*recipe.module)
        launch = Launch(launcher, tensors, recipe.launch, stand_ins)
        done = shortcuts.run_and_keep(key, launch)
    output: Tensor = done[OUTPUT]
    return output


def _check(tensors: tuple[Any, ...], scale: float | None, l2norm: bool) -> tuple[Recipe, Set[int]]:
    try:
        device = runtime.describe(tensors[0].device)
        recipe = make_recipe(layout_keys(tensors), scale, l2norm, device)
        return recipe, find_stand_ins(tensors, recipe.launch)
    except (AttributeError, TypeError, RuntimeError):
        check_types(tensors, scale, l2norm)
        raise
