"""A decode step's checks and plan: all that depends on neither addresses nor contents."""

from functools import lru_cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import torch

from flashinfer_like.dispatch import DecodeShape, Device, plan_decode
from flashinfer_like.gdn import checks
from flashinfer_like.gdn.arguments import TILED
from flashinfer_like.launch import Allocation, LaunchRecipe
from flashinfer_like.layout import Layout, interleave

# The tensors in the CUDA launcher's order, each with the prefill argument whose rules it follows.
# The state is called `initial_state` when it is a pool.
_ROLES = {
    **{name: name for name in TILED},
    "a": "g",
    "b": "beta",
    "A_log": "A_log",
    "dt_bias": "dt_bias",
    "state": "output_state",
    "initial_state_indices": "state_indices",
    "output_state_indices": "output_state_indices",
}
OUTPUT, STATE, READ_SLOTS = map(list(_ROLES).index, ("output", "state", "initial_state_indices"))
_OPTIONAL = ("output", "initial_state_indices", "output_state_indices")


class Recipe(NamedTuple):
    """How to turn checked arguments into a launch. It holds no tensor."""

    module: tuple[str, str, str] | None  # the arguments of `runtime.launcher`; None on the CPU
    launch: LaunchRecipe


def names(pooled: bool) -> list[str]:
    """The tensors' public names."""
    return ["initial_state" if pooled and name == "state" else name for name in _ROLES]


def check_types(tensors: tuple[object, ...], scale: object, l2norm: object) -> None:
    """Refuse arguments that are not even the right kind of object."""
    for name, tensor in zip(names(tensors[READ_SLOTS] is not None), tensors, strict=True):
        if tensor is not None or name not in _OPTIONAL:
            checks.require_tensor(name, tensor)
    _check_options(scale, l2norm)


@lru_cache(maxsize=512)
def make_recipe(
    layout_keys: tuple[tuple[Any, ...] | None, ...],
    scale: float | None,
    l2norm: bool,
    device: Device,
) -> Recipe:
    """Check and plan a step. The layers of a model repeat one shape, so most calls hit the memo."""
    _check_options(scale, l2norm)
    layouts = tuple(Layout.from_key(*key) if key else None for key in layout_keys)
    public = names(pooled=layouts[READ_SLOTS] is not None)
    given = {index: layout for index, layout in enumerate(layouts) if layout is not None}
    for index, (name, role) in enumerate(zip(public, _ROLES.values(), strict=True)):
        if index in given:
            checks.check_tensor(name, role, given[index], given[0])
        elif name not in _OPTIONAL:
            checks.require_tensor(name, None)
    shape = _checked_shape({public[index]: layout for index, layout in given.items()})
    plan = plan_decode(shape, device)
    cuda = device.arch != "cpu"
    q, _, v, *_ = given.values()
    launch = LaunchRecipe(
        spans=tuple(0 if layout is None else layout.span() for layout in layouts),
        written=(OUTPUT, STATE),
        aligned=range(len(TILED) if cuda else 0),
        copies=frozenset(i for i, layout in given.items() if cuda and not _suits_cuda(i, layout)),
        allocations=() if OUTPUT in given else (Allocation(OUTPUT, v.shape, q.dtype),),
        trailing=(
            float(scale or shape.key_dim**-0.5),
            bool(l2norm),
            *(plan.launch_args if cuda else ()),
        ),
        must_stage=partial(_must_stage_output, given),
    )
    return Recipe((plan.module, plan.variant, device.arch) if cuda else None, launch)


def _must_stage_output(given: dict[int, Layout], written: int, other: int, distance: int) -> bool:
    if interleave(given[written], given[other], distance):
        return False
    if written == OUTPUT:
        return True
    public = names(pooled=READ_SLOTS in given)
    raise ValueError(f"{public[written]} overlaps {public[other]} in memory; they must be separate")


def _check_options(scale: object, l2norm: object) -> None:
    if not isinstance(l2norm, Integral):
        raise TypeError(f"use_qk_l2norm is a {type(l2norm).__name__}; it must be True or False")
    checks.check_scale(scale)


def _checked_shape(given: dict[str, Layout]) -> DecodeShape:
    def require(name: str, **sizes: int | None) -> None:
        checks.require_shape(name, given.get(name), **sizes)

    require("q", sequences=None, tokens=None, key_heads=None, K=None)
    sequences, tokens, key_heads, key_dim = given["q"].shape
    if tokens != 1:
        raise ValueError(
            f"q has {tokens} tokens for each sequence; decode takes exactly 1, "
            "and chunk_gated_delta_rule any number"
        )
    require("k", sequences=sequences, tokens=1, key_heads=key_heads, K=key_dim)
    require("v", sequences=sequences, tokens=1, heads=None, V=None)
    heads, value_dim = given["v"].shape[2:]
    require("output", sequences=sequences, tokens=1, heads=heads, V=value_dim)
    for name in ("a", "b"):
        require(name, sequences=sequences, tokens=1, heads=heads)
    for name in ("A_log", "dt_bias"):
        require(name, heads=heads)
    require("state", sequences=sequences, heads=heads, V=value_dim, K=key_dim)
    require("initial_state", slots=None, heads=heads, V=value_dim, K=key_dim)
    for name in ("initial_state_indices", "output_state_indices"):
        require(name, sequences=sequences)
    dtype = checks.FLOATS[given["q"].dtype]
    return DecodeShape(sequences, key_heads, heads, key_dim, value_dim, dtype)


def _suits_cuda(index: int, layout: Layout) -> bool:
    if index == STATE:
        return True
    if not layout.has_32_bit_steps():
        return False
    if index < len(TILED):
        return layout.suits_tma()  # The kernel's vector accesses need the same alignment.
    return index < READ_SLOTS or layout.dtype in (torch.int32, torch.int64)
