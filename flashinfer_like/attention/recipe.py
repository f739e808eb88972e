"""An attention call's checks and plan: all that depends on neither addresses nor contents."""

from functools import lru_cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import torch

from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.gdn import checks
from flashinfer_like.launch import Allocation, LaunchRecipe
from flashinfer_like.layout import Layout, interleave

# The tensors in the launchers' order. Only the compiled operator passes `lse` in.
NAMES = ("q", "k", "v", "output", "cu_seqlens_q", "cu_seqlens_k", "lse")
OUTPUT, Q_OFFSETS, K_OFFSETS, LSE = range(3, len(NAMES))
# The GDN prefill argument whose rules each follows.
_ROLES = ("q", "k", "v", "output", "cu_seqlens", "cu_seqlens", "g")


class Recipe(NamedTuple):
    """How to turn checked arguments into a launch. It holds no tensor."""

    module: tuple[str, str, str]  # the arguments of `runtime.launcher`
    launch: LaunchRecipe


def check_hint(max_seqlen: object) -> None:
    """Refuse a `max_seqlen` that is no integer. Any integer will do."""
    if not isinstance(max_seqlen, (int, Integral, torch.SymInt)):
        raise TypeError(f"max_seqlen is a {type(max_seqlen).__name__}; it must be an int or None")


def check_types(tensors: tuple[object, ...], scale: object, causal: object, lse: object) -> None:
    """Refuse arguments that are not even the right kind of object."""
    for index, tensor in enumerate(tensors):
        if tensor is not None or index < OUTPUT:
            checks.require_tensor(NAMES[index], tensor)
    _check_options(scale, causal, lse)


@lru_cache(maxsize=512)
def make_recipe(
    layout_keys: tuple[tuple[Any, ...] | None, ...],
    scale: float | None,
    causal: bool,
    return_lse: bool,
    device: Device,
) -> Recipe:
    """Check and plan a call. If it has offsets for q alone, the launch takes them for k too."""
    _check_options(scale, causal, return_lse)
    given = {index: Layout.from_key(*key) for index, key in enumerate(layout_keys) if key}
    for index, (name, role) in enumerate(zip(NAMES, _ROLES, strict=True)):
        if index in given:
            checks.check_tensor(name, role, given[index], given[0])
        elif index < OUTPUT:
            checks.require_tensor(name, None)
    shape = _checked_shape(given)
    if Q_OFFSETS in given:
        given.setdefault(K_OFFSETS, given[Q_OFFSETS])
    plan = plan_attention(shape, device)

    q, cuda = given[0], device.arch != "cpu"
    allocations = [] if OUTPUT in given else [Allocation(OUTPUT, q.shape, q.dtype)]
    if return_lse and LSE not in given:
        allocations.append(Allocation(LSE, q.shape[:2], torch.float32))
    trailing: list[Any] = [float(scale or shape.head_dim**-0.5), bool(causal)]
    if cuda:
        position = len(NAMES) + len(trailing)
        allocations.append(Allocation(position, (plan.workspace_bytes,), torch.uint8))
        trailing.append(None)
    launch = LaunchRecipe(
        spans=tuple(given[i].span() if i in given else 0 for i in range(len(NAMES))),
        written=(OUTPUT, LSE),
        aligned=range(Q_OFFSETS if cuda else 0),
        copies=frozenset(i for i, layout in given.items() if not _suits(i, layout, cuda)),
        allocations=tuple(allocations),
        trailing=(*trailing, *plan.launch_args),
        must_stage=partial(_must_stage, given),
    )
    return Recipe((plan.module, plan.variant, device.arch), launch)


def _must_stage(given: dict[int, Layout], written: int, other: int, distance: int) -> bool:
    return not interleave(given[written], given[other], distance)


def _suits(index: int, layout: Layout, cuda: bool) -> bool:
    if index <= OUTPUT:
        return layout.suits_tma() if cuda else layout.has_dense_rows()
    return index == LSE or layout.dtype in (torch.int32, torch.int64)


def _check_options(scale: object, causal: object, return_lse: object) -> None:
    for name, flag in (("causal", causal), ("return_lse", return_lse)):
        if not isinstance(flag, Integral):
            raise TypeError(f"{name} is a {type(flag).__name__}; it must be True or False")
    checks.check_scale(scale)


def _checked_shape(given: dict[int, Layout]) -> AttentionShape:
    def require(name: str, **sizes: int | None) -> None:
        checks.require_shape(name, given.get(NAMES.index(name)), **sizes)

    require("q", q_tokens=None, heads=None, D=None)
    q_tokens, heads, head_dim = given[0].shape
    require("k", k_tokens=None, kv_heads=None, D=head_dim)
    k_tokens, kv_heads, _ = given[1].shape
    require("v", k_tokens=k_tokens, kv_heads=kv_heads, D=head_dim)
    require("output", q_tokens=q_tokens, heads=heads, D=head_dim)
    require("cu_seqlens_q", offsets=None)

    sequences = given[Q_OFFSETS].shape[0] - 1 if Q_OFFSETS in given else 1
    if sequences < 0:
        raise ValueError("cu_seqlens_q is empty; it must hold one offset more than the sequences")
    if K_OFFSETS in given and Q_OFFSETS not in given:
        raise ValueError("cu_seqlens_q is None; cu_seqlens_k needs it")
    if K_OFFSETS not in given and Q_OFFSETS in given and k_tokens != q_tokens:
        raise ValueError(
            f"cu_seqlens_k is None; it is needed, since q has {q_tokens} tokens and k {k_tokens}"
        )
    require("cu_seqlens_k", offsets=sequences + 1)
    dtype = checks.FLOATS[given[0].dtype]
    return AttentionShape(q_tokens, k_tokens, sequences, heads, kv_heads, head_dim, dtype)
