"""Checks and plans a prefill with per-channel gates, once for each shape.

Apart from those gates, its arguments are held to GDN's rules by GDN's checks.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch

from flashinfer_like.dispatch import Device, PrefillPlan, PrefillShape
from flashinfer_like.dispatch.kda import likely_longest, plan_kda
from flashinfer_like.gdn import aliasing, arguments, checks
from flashinfer_like.launch import Allocation, LaunchRecipe
from flashinfer_like.layout import Layout, interleave

# The launcher's tensors under their public names. The first beta is GDN-2's, the second KDA's.
NAMES = (
    *arguments.TILED, "g", "beta", "w", "beta",
    "cu_seqlens", "state_indices", "initial_state", "output_state",
)  # fmt: skip
OUTPUT, G, ERASE, WRITE, BETA, CU_SEQLENS, STATE_INDICES, INITIAL_STATE, OUTPUT_STATE = range(3, 12)
_CHANNEL_GATES = (G, ERASE, WRITE)
_ROWS = range(BETA)  # those that are read or written a row at a time


class Recipe(NamedTuple):
    """How to turn checked arguments into a launch. It holds no tensor."""

    plan: PrefillPlan
    module: tuple[str, str, str]  # the arguments of `runtime.launcher`
    launch: LaunchRecipe


def as_gdn(items: Sequence[Any]) -> list[Any]:
    """Tensors or layouts in GDN's order, without the per-channel gates."""
    shared = {NAMES[i]: item for i, item in enumerate(items) if i not in _CHANNEL_GATES}
    return [shared.get(name) for name in arguments.TENSORS]


def gdn_options(scale: Any, final_state: Any, l2norm: Any, max_seqlen: Any) -> arguments.Options:
    """This operation's four options among GDN's."""
    return arguments.Options(
        scale, final_state, l2norm, 0, False, None, "auto", max_seqlen, "log", False, False, False
    )


@lru_cache(maxsize=512)
def make_recipe(
    layout_keys: tuple[tuple[Any, ...] | None, ...], raw_options: tuple[Any, ...], device: Device
) -> Recipe:
    """Raise for any mistake that shapes, dtypes, devices and options show."""
    layouts = [Layout.from_key(*key) if key else None for key in layout_keys]
    shared, options = arguments.Layouts._make(as_gdn(layouts)), gdn_options(*raw_options)
    checks.check_options(options)
    checks.check_tensors(shared, options)
    shape = _shape(shared, options.max_seqlen)
    for index in _CHANNEL_GATES:
        if layout := layouts[index]:
            checks.check_tensor(NAMES[index], "g", layout, shared.q)
            channels = {"V": shape.value_dim} if index == WRITE else {"K": shape.key_dim}
            checks.require_shape(
                NAMES[index], layout, tokens=shape.tokens, heads=shape.heads, **channels
            )
    plan = plan_kda(shape, device, layouts[WRITE] is not None)

    allocations = []
    if shared.output is None:
        size = (shape.tokens, shape.heads, shape.value_dim)
        allocations.append(Allocation(OUTPUT, size, shared.q.dtype))
    allocates_state = bool(options.output_final_state) and shared.output_state is None
    if allocates_state:
        dtype = shared.initial_state.dtype if shared.initial_state else torch.float32
        state_size = (shape.sequences, shape.heads, shape.value_dim, shape.key_dim)
        allocations.append(Allocation(OUTPUT_STATE, state_size, dtype))
    if plan.workspace_bytes:
        allocations.append(Allocation(len(NAMES), (plan.workspace_bytes,), torch.uint8))
    on_gpu = device.arch != "cpu"
    launch = LaunchRecipe(
        spans=tuple(layout.span() if layout else 0 for layout in layouts),
        written=(OUTPUT, OUTPUT_STATE),
        aligned=_ROWS if on_gpu else range(0),
        copies=frozenset(i for i, x in enumerate(layouts) if x and not _usable(i, x, on_gpu)),
        allocations=tuple(allocations),
        trailing=(
            None,  # the workspace
            float(options.scale or shape.key_dim**-0.5),
            bool(options.use_qk_l2norm_in_kernel),
            allocates_state,
            *plan.launch_args,
        ),
        must_stage=partial(_must_stage, layouts, shared),
    )
    return Recipe(plan, (plan.module, plan.variant, device.arch), launch)


def _shape(layouts: arguments.Layouts, hint: int | None) -> PrefillShape:
    (tokens, q_heads, key_dim), (_, v_heads, value_dim) = layouts.q.shape, layouts.v.shape
    sequences, dtype = checks.count_sequences(layouts), checks.FLOATS[layouts.q.dtype]
    longest = likely_longest(tokens, sequences) if hint is None else min(max(int(hint), 1), tokens)
    heads = (q_heads, layouts.k.shape[1], v_heads)
    return PrefillShape(tokens, sequences, longest, *heads, key_dim, value_dim, dtype, 0)


def _usable(index: int, layout: Layout, on_gpu: bool) -> bool:
    if index in _ROWS:
        return layout.suits_tma() if on_gpu else layout.has_dense_rows()
    if index in (CU_SEQLENS, STATE_INDICES):
        return layout.dtype in (torch.int32, torch.int64)
    return index != BETA or not on_gpu or layout.has_32_bit_steps()


def _must_stage(
    layouts: Sequence[Any], shared: arguments.Layouts, written: int, other: int, distance: int
) -> bool:
    if other not in _CHANNEL_GATES:
        first, second = (arguments.TENSORS.index(NAMES[index]) for index in (written, other))
        return aliasing.must_stage_output(shared, first, second, distance)
    if interleave(layouts[written], layouts[other], distance):
        return False
    if written == OUTPUT:
        return True
    raise ValueError(f"output_state overlaps {NAMES[other]} in memory; they must be separate")
