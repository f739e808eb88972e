"""Finds a bucket's winner: a wide sweep on one batch, then a second look across the bucket."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from benchmark.inputs import Inputs
from benchmark.shapes import HEAD_SIZE, Shape
from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill
from flashinfer_like.dispatch.gdn import winners
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import TuningKey, Winner

from . import buckets
from .buckets import Lengths
from .trial import Timer, Trial

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_STATE_BYTES = 8  # fp32, read and written
_LARGEST_TEAM = 16  # heads
_FINALISTS = 3
# Smaller differences than this do not repeat from run to run.
_MARGIN = 1.03


@dataclass(frozen=True)
class Geometry:
    device: Device
    key_heads: int
    value_heads: int
    dtype: str

    def shape(self, lengths: Lengths) -> PrefillShape:
        sizes = (sum(lengths), len(lengths), max(lengths))
        heads = (self.key_heads, self.key_heads, self.value_heads)
        return PrefillShape(*sizes, *heads, HEAD_SIZE, HEAD_SIZE, self.dtype, _STATE_BYTES)

    def key(self, lengths: Lengths) -> TuningKey:
        return winners.tuning_key(self.shape(lengths), self.device)

    def choices(self, lengths: Lengths) -> list[Choice]:
        """All that the planner chooses among."""
        listed: list[Choice] = []

        def note(choices: list[Choice]) -> Choice:
            listed.extend(choices)
            return choices[0]

        plan_prefill(self.shape(lengths), self.device._replace(pick=note))
        return listed


@dataclass(frozen=True)
class Finding:
    winner: Winner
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

    def _sweep(self, lengths: Lengths) -> list[Winner]:
        """Tries each of the cost model's choices, then each team size on the best of them."""
        shape, trial = self._geometry.shape(lengths), self._trial(lengths)
        choices = self._geometry.choices(lengths)
        # A winner always allows hand-overs.
        gains = trial.speedups(winners.to_winner(c, shape) for c in choices if c.hands_over)
        teams = [size for size in range(1, _LARGEST_TEAM + 1) if shape.heads % size == 0]
        gains |= trial.speedups(
            leader._replace(team_heads=size) for leader in _best(gains) for size in teams
        )
        return [winner for winner in _best(gains) if gains[winner] >= _MARGIN]

    def _probes(self, key: TuningKey) -> list[Lengths]:
        inside = (lengths for lengths in buckets.corners(key) if self._geometry.key(lengths) == key)
        return list(dict.fromkeys((*self.buckets[key], *inside)))

    def _shape(self, lengths: Lengths) -> Shape:
        return Shape(self._geometry.key_heads, self._geometry.value_heads, lengths)

    def _trial(self, lengths: Lengths) -> Trial:
        arguments = self._inputs.arguments(self._shape(lengths), fused=self._fused)
        # A pool that was updated in place would give each candidate a different start.
        arguments["initial_state"] = arguments["initial_state"].clone()
        return Trial(arguments, self._geometry.device, self._geometry.key(lengths), self._timer)


def _best(gains: dict[Winner, float]) -> list[Winner]:
    return sorted(gains, key=gains.__getitem__, reverse=True)[:_FINALISTS]
