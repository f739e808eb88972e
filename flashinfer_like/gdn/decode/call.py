"""Runs one decode step. Engines call it once for each layer and token, so every line costs."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like import runtime
from flashinfer_like.gdn import contents
from flashinfer_like.gdn.arguments import TILED
from flashinfer_like.gdn.decode import cpu
from flashinfer_like.gdn.decode.recipe import (
    OUTPUT,
    READ_SLOTS,
    STATE,
    Recipe,
    check_types,
    make_recipe,
    names,
)
from flashinfer_like.layout import TMA_ALIGNMENT, interleave, layout_keys


def run(tensors: tuple[Any, ...], scale: float | None, l2norm: bool) -> Tensor:
    """Update the state and return the output. `tensors` is in the order of `recipe.names`."""
    try:
        device = runtime.describe(tensors[0].device)
        recipe = make_recipe(layout_keys(tensors), scale, l2norm, device)
        addresses = [0 if t is None else t.data_ptr() for t in tensors]
    except (AttributeError, TypeError, RuntimeError):
        check_types(tensors, scale, l2norm)
        raise

    copies = recipe.copies
    for written, other, low, high in recipe.hazards:
        if low < (distance := addresses[other] - addresses[written]) < high:
            copies |= _settle_overlap(recipe, written, other, distance)
    if contents.wanted():
        _check_slots(*tensors[STATE:])

    arguments = list(tensors)
    output: Tensor = tensors[OUTPUT]
    if tensors[OUTPUT] is None:
        output = arguments[OUTPUT] = tensors[0].new_empty(tensors[2].shape)
    if device.arch == "cpu":
        cpu.step(arguments, recipe.scale, recipe.l2norm)
        return output

    if (addresses[0] | addresses[1] | addresses[2] | addresses[3]) % TMA_ALIGNMENT:
        copies |= {index for index in range(len(TILED)) if addresses[index] % TMA_ALIGNMENT}
    for index in copies:
        original = tensors[index]
        dtype = torch.int64 if index >= READ_SLOTS else original.dtype
        arguments[index] = original.new_empty(original.shape, dtype=dtype)
        if index != OUTPUT:
            arguments[index].copy_(original)
    plan = recipe.plan
    launch = runtime.launcher(plan.module, plan.variant, device.arch)
    launch(*arguments, recipe.scale, recipe.l2norm, *plan.launch_args)
    if OUTPUT in copies:
        with torch.inference_mode():
            output.copy_(arguments[OUTPUT])
    return output


def _settle_overlap(recipe: Recipe, written: int, other: int, distance: int) -> set[int]:
    """For two arguments whose byte ranges meet, return those that need a stand-in, or raise."""
    first, second = recipe.layouts[written], recipe.layouts[other]
    assert first is not None and second is not None
    if interleave(first, second, distance):
        return set()
    if written == OUTPUT:
        return {OUTPUT}
    public = names(pooled=recipe.layouts[READ_SLOTS] is not None)
    raise ValueError(f"{public[written]} overlaps {public[other]} in memory; they must be separate")


def _check_slots(pool: Tensor, reads: Tensor | None, writes: Tensor | None) -> None:
    """Name a slot that lies outside the pool, or that one sequence writes and another uses."""
    if reads is None or (pool.is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    slots = contents.Slots({"initial_state": pool})
    read_slots = reads.tolist()
    for sequence, slot in enumerate(read_slots):
        slots.read(sequence, slot, f"initial_state_indices[{sequence}]")
    name = "initial_state_indices" if writes is None else "output_state_indices"
    for sequence, slot in enumerate(read_slots if writes is None else writes.tolist()):
        if read_slots[sequence] != -1:
            slots.write(sequence, "initial_state", slot, f"{name}[{sequence}]")
