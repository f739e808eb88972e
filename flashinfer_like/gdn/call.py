"""Runs a prefill, at once or after preparing it."""

from collections.abc import Sequence, Set
from typing import Any

import torch

from flashinfer_like import runtime, shortcuts
from flashinfer_like.dispatch import PrefillPlan
from flashinfer_like.gdn import checks, contents
from flashinfer_like.gdn.arguments import FINAL_STATE, OUTPUT, OUTPUT_STATE, Options
from flashinfer_like.gdn.host_offsets import HostOffsets, Summary, summarise
from flashinfer_like.gdn.recipe import Recipe, make_recipe
from flashinfer_like.launch import Launch, find_stand_ins
from flashinfer_like.layout import layout_keys

Result = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


def run(
    tensors: tuple[Any, ...], options: tuple[Any, ...], host_offsets: HostOffsets | None
) -> Result:
    """An eager call. Only the first of its kind gets past the shortcut."""
    q = tensors[0]
    summary = None if host_offsets is None else summarise(host_offsets)
    checking = contents.wanted()
    try:
        key = ("prefill", q.shape, options, summary, runtime.describe(q.device), runtime.launcher)
        done = None if checking else shortcuts.take(key, tensors)
    except Exception:
        _check(tensors, options, summary)
        raise
    if done is None:
        recipe, stand_ins = _check(tensors, options, summary)
        launch = Launch(runtime.launcher(*recipe.module), tensors, recipe.launch, stand_ins)
        if checking:
            contents.check(launch.tensors, recipe.options, host_offsets)
        done = shortcuts.run_and_keep(key, launch)
    return _result(done, options)


class PreparedPrefill:
    """A checked and planned prefill that owns its workspace. See `prepare_gdn_prefill`."""

    __slots__ = ("_host_offsets", "_launch", "_recipe", "_result")

    def __init__(
        self, tensors: tuple[Any, ...], options: tuple[Any, ...], host_offsets: HostOffsets | None
    ) -> None:
        summary = None if host_offsets is None else summarise(host_offsets)
        recipe, stand_ins = _check(tensors, options, summary)
        self._launch = Launch(runtime.launcher(*recipe.module), tensors, recipe.launch, stand_ins)
        self._launch.prepare()
        self._recipe = recipe
        self._host_offsets = host_offsets
        self._result = _result(self._launch.tensors, options)

    @property
    def plan(self) -> PrefillPlan:
        """The route, stages and workspace size that dispatch chose."""
        return self._recipe.plan

    def run(self) -> Result:
        """Launch on the current stream with the tensors' current contents. Allocates nothing."""
        if contents.wanted():
            contents.check(self._launch.tensors, self._recipe.options, self._host_offsets)
        self._launch.run()
        return self._result


def _check(
    tensors: tuple[Any, ...], options: tuple[Any, ...], summary: Summary | None
) -> tuple[Recipe, Set[int]]:
    """Raise for any mistake that the host can see. Returns the recipe and the stand-ins."""
    try:
        device = runtime.describe(tensors[0].device)
        recipe = make_recipe(layout_keys(tensors), options, summary, device)
        return recipe, find_stand_ins(tensors, recipe.launch)
    except (AttributeError, TypeError, RuntimeError):
        # Types are looked at only once something has gone wrong, to name the culprit.
        checks.check_types(tensors, Options._make(options))
        raise


def _result(tensors: Sequence[torch.Tensor], options: tuple[Any, ...]) -> Result:
    return (tensors[OUTPUT], tensors[OUTPUT_STATE]) if options[FINAL_STATE] else tensors[OUTPUT]
