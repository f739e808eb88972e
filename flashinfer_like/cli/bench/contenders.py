"""What a benchmark compares, and our own entries."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch

import flashinfer_like
from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.measuring.inputs import Arguments

# Returns the output, [T, H, V], and the final state, [N, H, V, K].
Call = Callable[[], tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Contender:
    name: str
    # Does the conversions that a user of the library would not need, so that they are not timed.
    bind: Callable[[Arguments], Call]
    fused: bool = False

    @property
    def is_peer(self) -> bool:
        return not self.name.startswith("ours")


def binder(function: Callable[..., Any], **options: object) -> Callable[[Arguments], Call]:
    """For a function that takes our arguments as they are. `options` take their place."""
    return lambda arguments: functools.partial(function, **arguments | options)


def _prepared(arguments: Arguments) -> Call:
    return cast(Call, flashinfer_like.prepare_gdn_prefill(**arguments).run)


_prefill = flashinfer_like.chunk_gated_delta_rule
_portable = functools.partial(_prefill, backend="portable")
OURS = {
    "auto": Contender("ours", binder(_prefill)),
    "plain": Contender("ours_plain", binder(_prefill, use_cp=False)),
    "cp": Contender("ours_cp", binder(_prefill, use_cp=True)),
    "no-hint": Contender("ours_no_hint", binder(_prefill, max_seqlen=None)),
    "fused": Contender("ours_fused", binder(_prefill), fused=True),
    "portable": Contender("ours_portable", binder(_portable)),
    "portable-plain": Contender("ours_portable_plain", binder(_portable, use_cp=False)),
    "portable-cp": Contender("ours_portable_cp", binder(_portable, use_cp=True)),
    "prepared": Contender("ours_prepared", _prepared),
}


class CannotMeasure(Exception):
    """The mode cannot run here. The message names the remedy."""


class Failures:
    """Notes which contenders raised, and prints each different error once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def __call__(self, name: str, error: Exception) -> None:
        message = packages.absence(error) or f"{type(error).__name__}: {error}"
        if (name, message) not in self._seen:
            self._seen.add((name, message))
            print(f"\n{name} failed: {message}", file=sys.stderr)

    @property
    def of_ours(self) -> bool:
        return any(name.startswith("ours") for name, _ in self._seen)
