"""The table of cases. A new operation needs a function in `problems`, and a row here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from flashinfer_like.cli.selection import DTYPES, Selection, dtype_of, family_of
from flashinfer_like.cli.selftest.problems import (
    Draw,
    Problem,
    attention,
    carry,
    layer,
    prefill,
    residuals,
    steps,
)
from flashinfer_like.dispatch import Device
from flashinfer_like.jit import manifest

# The kinds of device: the CPU, sm_90a, and every other card.
CPU, HOPPER, OTHERS = ("cpu",), ("hopper",), ("others",)
GPU = HOPPER + OTHERS
ANY = CPU + GPU


class Case(NamedTuple):
    """It runs in each dtype for which its family has a kernel."""

    family: str  # the first word of its modules' names
    name: str
    pose: Callable[[Draw], Problem]
    on: tuple[str, ...] = ANY
    backward: bool = False  # Its gradients are checked too.
    sms: int | None = None  # With plans for so few SMs, a small batch crowds them as a large one.
    portable: bool = False  # Attention is denied its Hopper kernels.

    def steering(self, device: Device) -> dict[str, Any]:
        """The fields of `device` that planning should see changed."""
        fields: dict[str, Any] = {}
        if self.sms and device.arch != "cpu":
            fields["processors"] = min(self.sms, device.processors)
        if self.portable:
            figures = device.tuning
            fields["figures"] = replace(
                figures,
                attention=replace(figures.attention, tiles=()),
                attention_backward=replace(figures.attention_backward, tiles=()),
            )
        return fields


def select(selection: Selection, device: Device) -> list[tuple[Case, str]]:
    """The cases for this device, each with a dtype."""
    kind = {"cpu": "cpu", "sm_90a": "hopper"}.get(device.arch, "others")
    served = {
        (family_of(module), dtype)
        for module, variant, _ in selection.targets(manifest.verify(), device.arch)
        for dtype in DTYPES
        if dtype_of(variant) in (dtype, None)
    }
    return [
        (case, dtype)
        for case in CASES
        for dtype in DTYPES
        if kind in case.on and (case.family, dtype) in served
        if selection.takes(case.family, dtype, case.backward)
        if dtype != "fp32" or case.on != HOPPER  # The Hopper kernels take 16 bits.
    ]


def _both(case: Case) -> Iterator[Case]:
    """A case for inference, and one for training."""
    yield case
    yield case._replace(name=f"{case.name}, backward", backward=True)


_PLAIN: dict[str, Any] = {"use_cp": False}
_CUT: dict[str, Any] = {"use_cp": True, "_cp_chunk_len": 64}


def _prefills(rule: str, kernel: str, on: tuple[str, ...], **shape: Any) -> Iterator[Case]:
    """One kernel's routes, each as an engine serves it and as a model trains it."""
    family, routes = "gdn" if rule == "gdn" else "kda", {"plain": _PLAIN, "cut": _CUT}
    for route, options in routes.items() if on != CPU else [("plain", _PLAIN)]:
        name, given = f"{kernel}, {route}", dict[str, Any](shape | options, rule=rule)
        yield Case(family, f"{name}, on a pool", partial(prefill.pooled, **given), on)
        trained = partial(prefill.packed, raw=route == "cut" or on == CPU, **given)
        yield Case(family, f"{name}, backward", trained, on, backward=True)


def _shared_out(rule: str, kernel: str, on: tuple[str, ...], **shape: Any) -> Iterator[Case]:
    """Plans that depend on the batch: jobs that pass between SMs, and cuts that a planner chose."""
    family = "gdn" if rule == "gdn" else "kda"
    pose = partial(prefill.packed, rule=rule, **shape)
    crowded = partial(pose, lengths=(390, 70, 1, 130), max_seqlen=390, **_PLAIN)
    yield from _both(Case(family, f"{kernel}, crowded SMs", crowded, on, sms=6))
    chosen = partial(pose, lengths=(700, 3), use_cp=True, max_seqlen=700)
    yield Case(family, f"{kernel}, planned cuts", chosen, on)


def _gdn() -> Iterator[Case]:
    yield from _prefills("gdn", "prefill", CPU, sizes=(24, 40))
    for kernel, on, backend in ("Hopper", HOPPER, "auto"), ("portable", GPU, "portable"):
        yield from _prefills("gdn", f"{kernel} prefill", on, backend=backend)
        yield from _shared_out("gdn", f"{kernel} prefill", on, backend=backend)
    yield from _prefills("gdn", "portable prefill at 224/96", GPU, sizes=(224, 96), heads=(2, 1))
    pose = partial(prefill.packed, rule="gdn")
    yield from _both(Case("gdn", "prefill at 96/192", partial(pose, sizes=(96, 192))))
    long = partial(pose, lengths=(2500, 1, 333), heads=(2, 8))
    yield from _both(Case("gdn", "long prefill with no hint", long, GPU))
    yield Case("gdn", "decode on key-major states", steps.key_major)
    yield from _steps("gdn", odd_sizes=(96, 192))


def _kda() -> Iterator[Case]:
    for rule, label in ("kda", "KDA"), ("gdn2", "GDN-2"):
        yield from _prefills(rule, f"{label} prefill", CPU, sizes=(24, 40), heads=(1, 2))
        yield from _prefills(rule, f"{label} prefill", GPU, heads=(1, 2))
        small = partial(prefill.packed, rule=rule, sizes=(64, 256), heads=(1, 2), use_cp="auto")
        yield from _both(Case("kda", f"{label} prefill at 64/256", small, GPU))
    yield from _shared_out("kda", "KDA prefill at 64/64", GPU, sizes=(64, 64))
    yield Case("kda", "KDA prefill, replayed for a head that forgets", prefill.forgetful, GPU)
    yield from _steps("kda", odd_sizes=(64, 256))


def _steps(rule: str, odd_sizes: tuple[int, int]) -> Iterator[Case]:
    chain = partial(steps.chain, rule=rule)
    yield Case(rule, "decode", chain)
    yield Case(rule, "decode, crowded SMs", chain, GPU, sms=8)
    narrow = partial(chain, state=torch.bfloat16)
    name = "decode at {}/{} on a bf16 pool".format(*odd_sizes)
    yield Case(rule, name, partial(narrow, sizes=odd_sizes))
    yield Case(rule, "decode with stochastic rounding", partial(narrow, stochastic=True))
    yield Case(rule, "three tokens a step", partial(chain, tokens=3), sms=4)
    yield Case(rule, "a tree of drafts", partial(steps.tree, rule=rule))


def _attentions(kernel: str, on: tuple[str, ...], sizes: tuple[int, int]) -> Iterator[Case]:
    label = "{}{}/{}".format(kernel, *sizes)
    case = partial(Case, "attention", on=on, portable=kernel.startswith("portable"))
    packed = partial(attention.packed, sizes=sizes)
    yield from _both(case(f"{label}, causal", packed))
    window = partial(packed, keys=(90, 40, 7, 0, 65, 300), causal=False, window_size=(70, 9))
    yield case(f"{label}, window, backward", window, backward=True, sms=3)
    # A few queries on many keys make a GPU split the keys.
    cached: dict[str, Any] = {"lengths": (3, 0, 1, 70), "keys": (1700, 20, 1025, 70)}
    yield case(f"{label}, many keys", partial(packed, **cached))
    pages = partial(attention.paged, sizes=sizes, **cached)
    yield case(f"{label}, many keys in pages of 16", partial(pages, page=16))
    yield case(f"{label}, many keys in pages of 256", partial(pages, page=256), sms=3)
    # On Hopper so many keys take one pass, at the head sizes that have one.
    quick = partial(packed, lengths=(130,), keys=(2100,), deterministic=False)
    yield case(f"{label}, backward, not deterministic", quick, backward=True)


def _attention() -> Iterator[Case]:
    yield from _attentions("", CPU, (24, 40))
    for sizes in (64, 64), (128, 128), (192, 128), (256, 256):
        yield from _attentions("Hopper ", HOPPER, sizes)
    for sizes in (128, 128), (200, 72):
        yield from _attentions("portable ", GPU, sizes)


def _layer() -> Iterator[Case]:
    yield Case("conv", "width 4, on a pool", layer.pooled_conv)
    for width, activation in (4, "silu"), (3, None), (2, "silu"):
        yield from _both(
            Case("conv", f"width {width}", partial(layer.conv, width=width, activation=activation))
        )
    for size, gate in (128, "silu"), (264, "sigmoid"), (2048, "silu"):
        pose = partial(layer.norm, size=size, activation=gate)
        yield from _both(Case("norm", f"size {size}, {gate}", pose))


def _residuals() -> Iterator[Case]:
    for sources, queries, width in (2, 1, 264), (9, 5, 1024):
        pose = partial(residuals.attend, sources=sources, queries=queries, width=width)
        name = f"attend at width {width}"
        yield from _both(Case("residuals", name, pose, sms=4 if sources == 2 else None))
    yield from _both(Case("residuals", "merge", partial(residuals.merge, width=264)))


def _carry() -> Iterator[Case]:
    yield Case("carry", "a state", partial(carry.across, keys=128, values=128, reverse=False))
    yield Case("carry", "a gradient", partial(carry.across, keys=96, values=32, reverse=True))


CASES = (*_gdn(), *_kda(), *_attention(), *_layer(), *_residuals(), *_carry())
