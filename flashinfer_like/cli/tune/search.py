"""Finds a bucket's winner: a wide sweep on its largest batch, then a second look across it."""

import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from flashinfer_like.cli.measuring.timing import Timer
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Draw, Operation
from flashinfer_like.cli.tune.trial import Trial
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import AnyWinner, TuningKey

_FINALISTS = 3
# Smaller differences than this do not repeat from run to run.
_MARGIN = 1.03


@dataclass(frozen=True)
class Finding:
    winner: AnyWinner
    speedups: list[float]  # over the default, on each batch of the second look

    @property
    def speedup(self) -> float:
        return statistics.geometric_mean(self.speedups)


class Search:
    """Tunes one operation for the buckets that `batches` fall in. Raises if one cannot run."""

    def __init__(
        self,
        operation: Operation,
        batches: Iterable[Lengths],
        card: Device,
        device: torch.device,
        timer: Timer,
    ) -> None:
        self.operation, self._card, self._device, self._timer = operation, card, device, timer
        # Each trial has new inputs, so that no memory still holds its right answer.
        self._seeds = itertools.count()
        self.buckets: dict[TuningKey, list[Lengths]] = {}
        for lengths in dict.fromkeys(map(operation.batch, batches)):
            key, candidates = operation.offer(lengths, card)
            if candidates:
                self.buckets.setdefault(key, []).append(lengths)

    def tune(self, key: TuningKey) -> Finding | None:
        """The best candidate that gains on average and loses nowhere, if there is one."""
        finalists = self._sweep(key, max(self.buckets[key], key=sum))
        if not finalists:
            return None
        # The swept batch is timed afresh: the best of many noisy timings is flattered.
        rounds = [self._speedups(key, lengths, finalists) for lengths in self._probes(key)]
        findings = (Finding(winner, [gains[winner] for gains in rounds]) for winner in finalists)
        sound = (f for f in findings if f.speedup >= _MARGIN and min(f.speedups) >= 1 / _MARGIN)
        return max(sound, key=lambda finding: finding.speedup, default=None)

    def _sweep(self, key: TuningKey, lengths: Lengths) -> list[AnyWinner]:
        """Tries each of the planner's candidates, then the neighbours of the best of them."""
        gains = self._speedups(key, lengths, self.operation.offer(lengths, self._card)[1])
        neighbours = [near for leader in _best(gains) for near in self.operation.neighbours(leader)]
        gains |= self._speedups(key, lengths, neighbours)
        return [winner for winner in _best(gains) if gains[winner] >= _MARGIN]

    def _probes(self, key: TuningKey) -> list[Lengths]:
        corners = self.operation.corners(key)
        inside = (x for x in corners if self.operation.offer(x, self._card)[0] == key)
        return list(dict.fromkeys((*self.buckets[key], *inside)))

    def _speedups(
        self, key: TuningKey, lengths: Lengths, candidates: list[AnyWinner]
    ) -> dict[AnyWinner, float]:
        draw = Draw(self._device, self.operation.dtype, next(self._seeds))
        return Trial(self.operation, lengths, key, self._card, draw, self._timer).speedups(
            candidates
        )


def _best(gains: dict[AnyWinner, float]) -> list[AnyWinner]:
    return sorted(gains, key=gains.__getitem__, reverse=True)[:_FINALISTS]
