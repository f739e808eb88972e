"""A prefill bound to its tensors. Eager calls come through here too, so every line costs."""

from typing import Any

import torch

from flashinfer_like import runtime
from flashinfer_like.dispatch import PrefillPlan
from flashinfer_like.gdn import aliasing, checks, contents
from flashinfer_like.gdn.arguments import OUTPUT, OUTPUT_STATE, TILED, Options
from flashinfer_like.gdn.host_offsets import HostOffsets, summarise
from flashinfer_like.gdn.recipe import make_recipe
from flashinfer_like.layout import layout_keys

Result = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


class PreparedPrefill:
    """A checked and planned prefill that owns its workspace. See `prepare_gdn_prefill`."""

    __slots__ = (
        "_arguments",
        "_copies",
        "_host_offsets",
        "_launch",
        "_recipe",
        "_result",
        "_staged_output",
    )

    def __init__(
        self, tensors: tuple[Any, ...], options: tuple[Any, ...], host_offsets: HostOffsets | None
    ) -> None:
        q = tensors[0]
        summary = None if host_offsets is None else summarise(host_offsets)
        try:
            device = runtime.describe(q.device)
            recipe = make_recipe(layout_keys(tensors), options, summary, device)
            addresses = [0 if t is None else t.data_ptr() for t in tensors]
        except (AttributeError, TypeError, RuntimeError):
            # Types are looked at only once something has gone wrong, to name the culprit.
            checks.check_types(tensors, Options._make(options))
            raise

        copies = recipe.copies
        if (addresses[0] | addresses[1] | addresses[2] | addresses[3]) & recipe.alignment_mask:
            copies += _unaligned(addresses, recipe.alignment_mask)
        for written, other, low, high, may_coincide in recipe.hazards:
            if low < (distance := addresses[other] - addresses[written]) < high:
                if may_coincide and not distance:
                    continue
                if aliasing.must_stage_output(recipe.layouts, written, other, distance):
                    copies += (OUTPUT,)

        plan = recipe.plan
        self._launch = runtime.launcher(plan.module, plan.variant, device.arch)
        size = plan.workspace_bytes
        workspace = q.new_empty(size, dtype=torch.uint8) if size else None
        arguments: list[Any] = [*tensors, workspace, *recipe.scalars]
        output, state = tensors[OUTPUT], tensors[OUTPUT_STATE]
        if output is None:
            output = arguments[OUTPUT] = q.new_empty(recipe.output_shape)
        if recipe.state_shape:
            state = arguments[OUTPUT_STATE] = q.new_empty(recipe.state_shape, dtype=torch.float32)
        self._result: Result = (output, state) if recipe.options.output_final_state else output
        self._arguments = arguments
        self._recipe = recipe
        self._host_offsets = host_offsets
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._staged_output: torch.Tensor | None = None
        if copies:
            self._substitute(set(copies))

    @property
    def plan(self) -> PrefillPlan:
        """The route, stages and workspace size that dispatch chose."""
        return self._recipe.plan

    def run(self) -> Result:
        """Launch on the current stream with the tensors' current contents. Allocates nothing."""
        if self._copies:
            with torch.inference_mode():
                for stand_in, original in self._copies:
                    stand_in.copy_(original)
        if contents.wanted():
            contents.check(self._arguments, self._recipe.options, self._host_offsets)
        self._launch(*self._arguments)
        if self._staged_output is not None:
            with torch.inference_mode():
                self._staged_output.copy_(self._arguments[OUTPUT])
        return self._result

    def _substitute(self, indices: set[int]) -> None:
        """Give the kernel dense stand-ins for the arguments that it cannot use in place."""
        for index in indices:
            original = self._arguments[index]
            dtype = original.dtype if original.is_floating_point() else torch.int64
            stand_in = self._arguments[index] = original.new_empty(original.shape, dtype=dtype)
            if index == OUTPUT:
                self._staged_output = original
            else:
                self._copies.append((stand_in, original))


def _unaligned(addresses: list[int], mask: int) -> tuple[int, ...]:
    return tuple(index for index in range(len(TILED)) if addresses[index] & mask)
