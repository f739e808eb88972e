"""A pass's plan and allocations: all that depends on neither addresses nor contents."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch

from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.residuals import ResidualsShape, plan_residuals
from flashinfer_like.gdn.checks import FLOATS
from flashinfer_like.launch import Allocation, LaunchRecipe
from flashinfer_like.layout import Layout

# The launcher's tensors: six that are read, six results and the workspace.
BLOCKS, QUERIES, PRIOR, GRAD_OUT, PRIOR_LSE, GRAD_LSE = range(6)
OUT, LSE, GRAD_BLOCKS, GRAD_QUERIES, GRAD_PRIOR, GRAD_PRIOR_LSE, WORKSPACE = range(6, 13)
_GRADIENTS = {
    BLOCKS: GRAD_BLOCKS,
    QUERIES: GRAD_QUERIES,
    PRIOR: GRAD_PRIOR,
    PRIOR_LSE: GRAD_PRIOR_LSE,
}


class Recipe(NamedTuple):
    """How to turn checked arguments into a launch. It holds no tensor."""

    module: tuple[str, str, str]  # the arguments of `runtime.launcher`
    launch: LaunchRecipe


@lru_cache(maxsize=512)
def make_recipe(
    layout_keys: tuple[tuple[Any, ...] | None, ...], eps: float, device: Device
) -> Recipe:
    """Plan a pass. A prior result makes it a merge, and a gradient makes it a backward pass."""
    given = {index: Layout.from_key(*key) for index, key in enumerate(layout_keys) if key}
    merge, backward, dtype = PRIOR in given, GRAD_OUT in given, given[BLOCKS].dtype
    (sources, tokens, width), (queries, _) = given[BLOCKS].shape, given[QUERIES].shape
    shape = ResidualsShape(merge, backward, sources, queries, tokens, width, FLOATS[dtype])
    plan = plan_residuals(shape, device)

    if backward:
        made = [
            Allocation(gradient, given[index].shape, given[index].dtype)
            for index, gradient in _GRADIENTS.items()
            if index in given
        ]
    else:
        made = [Allocation(OUT, (queries, tokens, width), dtype)]
        made += [] if merge else [Allocation(LSE, (queries, tokens), torch.float32)]
    written = tuple(result.position for result in made)
    if plan.workspace_bytes:
        made.append(Allocation(WORKSPACE, (plan.workspace_bytes // 4,), torch.float32))

    # The CUDA kernels move rows in aligned pieces of 16 bytes, which is what TMA needs too.
    aligned = range(0 if device.arch == "cpu" else PRIOR_LSE)
    launch = LaunchRecipe(
        spans=(0,) * WORKSPACE,  # Every result is new, so no overlap matters.
        written=written,
        aligned=aligned,
        copies=frozenset(
            index
            for index, layout in given.items()
            if layout.negated or (index in aligned and not layout.suits_tma())
        ),
        allocations=tuple(made),
        trailing=(None, eps, *plan.launch_args),
        must_stage=lambda *_: False,
    )
    return Recipe((plan.module, plan.variant, device.arch), launch)
