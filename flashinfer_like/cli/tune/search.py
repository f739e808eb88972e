"""Finds a bucket's winner: a wide sweep on one batch, then a second look across the bucket."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import HEAD_SIZE, Shape
from flashinfer_like.cli.tune import buckets
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.rules import RULES
from flashinfer_like.cli.tune.trial import Timer, Trial
from flashinfer_like.dispatch import Device, PrefillShape
from flashinfer_like.dispatch.types import AnyWinner, TuningKey
from flashinfer_like.dispatch.winners import tuning_key

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_STATE_BYTES = 8  # fp32, read and written
_FINALISTS = 3
# Smaller differences than this do not repeat from run to run.
_MARGIN = 1.03


@dataclass(frozen=True)
class Geometry:
    device: Device
    key_heads: int
    value_heads: int
    dtype: str
    head_sizes: tuple[int, int] = (HEAD_SIZE, HEAD_SIZE)  # K and V
    rule: str = "gdn"

    def shape(self, lengths: Lengths) -> PrefillShape:
        sizes = (sum(lengths), len(lengths), max(lengths))
        heads = (self.key_heads, self.key_heads, self.value_heads)
        return PrefillShape(*sizes, *heads, *self.head_sizes, self.dtype, _STATE_BYTES)

    def key(self, lengths: Lengths) -> TuningKey:
        return tuning_key(self.shape(lengths), self.device, self.rule)

    def candidates(self, lengths: Lengths) -> list[AnyWinner]:
        return RULES[self.rule].candidates(self.shape(lengths), self.device)

    def __str__(self) -> str:
        return "{}/{} heads of {}/{}".format(self.key_heads, self.value_heads, *self.head_sizes)


@dataclass(frozen=True)
class Finding:
    winner: AnyWinner
    speedups: list[float]  # over the default, on each batch of the second look

    @property
    def speedup(self) -> float:
        return statistics.geometric_mean(self.speedups)


class Search:
    """Tunes one geometry for the buckets that `batches` fall in."""

    def __init__(
        self,
        geometry: Geometry,
        batches: Sequence[Lengths],
        device: torch.device,
        timer: Timer,
        fused: bool = False,
    ) -> None:
        self._geometry, self._timer, self._fused = geometry, timer, fused
        self._rule = RULES[geometry.rule]
        self.buckets: dict[TuningKey, list[Lengths]] = {}
        for lengths in batches:
            self.buckets.setdefault(geometry.key(lengths), []).append(lengths)
        shapes = [self._shape(lengths) for key in self.buckets for lengths in self._probes(key)]
        self._inputs = Inputs(shapes, device, DTYPES[geometry.dtype])

    def tune(self, key: TuningKey) -> Finding | None:
        """The best candidate that gains on average and loses nowhere, if there is one."""
        finalists = self._sweep(self.buckets[key][0])
        if not finalists:
            return None
        # The swept batch is timed afresh: the best of many noisy timings is flattered.
        rounds = [self._trial(lengths).speedups(finalists) for lengths in self._probes(key)]
        findings = (Finding(winner, [gains[winner] for gains in rounds]) for winner in finalists)
        sound = (f for f in findings if f.speedup >= _MARGIN and min(f.speedups) >= 1 / _MARGIN)
        return max(sound, key=lambda finding: finding.speedup, default=None)

    def _sweep(self, lengths: Lengths) -> list[AnyWinner]:
        """Tries each of the cost model's choices, then the neighbours of the best of them."""
        shape, trial = self._geometry.shape(lengths), self._trial(lengths)
        gains = trial.speedups(self._geometry.candidates(lengths))
        gains |= trial.speedups(
            near for leader in _best(gains) for near in self._rule.neighbours(leader, shape)
        )
        return [winner for winner in _best(gains) if gains[winner] >= _MARGIN]

    def _probes(self, key: TuningKey) -> list[Lengths]:
        inside = (lengths for lengths in buckets.corners(key) if self._geometry.key(lengths) == key)
        return list(dict.fromkeys((*self.buckets[key], *inside)))

    def _shape(self, lengths: Lengths) -> Shape:
        heads = self._geometry.key_heads, self._geometry.value_heads
        return Shape(*heads, lengths, head_sizes=self._geometry.head_sizes)

    def _trial(self, lengths: Lengths) -> Trial:
        arguments = self._rule.arguments(self._inputs, self._shape(lengths), self._fused)
        # A pool that was updated in place would give each candidate a different start.
        arguments["initial_state"] = arguments["initial_state"].clone()
        return Trial(arguments, self._geometry.device, self._geometry.key(lengths), self._timer)


def _best(gains: dict[AnyWinner, float]) -> list[AnyWinner]:
    return sorted(gains, key=gains.__getitem__, reverse=True)[:_FINALISTS]
