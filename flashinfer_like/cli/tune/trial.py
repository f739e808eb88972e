"""Runs candidates on one batch, through the same call and dispatch that will serve the winner."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from flashinfer_like._core import runtime
from flashinfer_like._core.call import Plan
from flashinfer_like.cli.measuring.shapes import format_lengths
from flashinfer_like.cli.measuring.timing import Timer
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.differences import TOLERANCE
from flashinfer_like.cli.tune.operations.base import Call, Draw, Operation
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import AnyWinner, TuningKey, Winners


class WrongResult(Exception):
    """A candidate's result differs from the default's."""


@dataclass(frozen=True)
class Replay:
    """The launch that a public call made. Repeating it alone keeps autograd out of a graph.

    All of a trial's replays use the same tensors, so that their addresses favour none of them.
    """

    plan: Plan
    lengths: Lengths
    launcher: runtime.Launcher
    arguments: Sequence[Any]  # with ... for each tensor
    tensors: dict[int, Tensor]  # by position

    def __call__(self) -> None:
        self.launcher(*(self.tensors[i] if x is ... else x for i, x in enumerate(self.arguments)))


@dataclass(frozen=True)
class Trial:
    operation: Operation
    lengths: Lengths
    key: TuningKey
    device: Device
    draw: Draw
    timer: Timer

    def speedups(self, candidates: Iterable[AnyWinner]) -> dict[AnyWinner, float]:
        """Checks each candidate's result, then times it side by side with the default plan."""
        default = self.operation.plan(self.lengths, self.device)
        devices, plans = {default: self.device}, {}
        for candidate in candidates:
            device = self.device._replace(winners=Winners({self.key: candidate}))
            plans[candidate] = self.operation.plan(self.lengths, device)
            devices.setdefault(plans[candidate], device)
        if len(devices) == 1:
            return dict.fromkeys(plans, 1.0)

        call, tensors = self.operation.call(self.lengths, self.draw), dict[int, Tensor]()
        expected = [x.clone() for x in self._run(call, default, self.device, tensors)[0]]
        replays = {}
        for plan, device in devices.items():
            results, replays[str(plan)] = self._run(call, plan, device, tensors)
            self._check(plan, results, expected)
            # The next plan may get the same memory, where a row that it skipped would look right.
            for result in results:
                result.fill_(math.nan)
        times = self.timer.measure(replays)
        return {c: times[str(default)] / times[str(plan)] for c, plan in plans.items()}

    def _run(
        self, call: Call, plan: Plan, device: Device, tensors: dict[int, Tensor]
    ) -> tuple[Sequence[Tensor], Replay]:
        """Adds to `tensors` those of the last launch, where they are new or a larger workspace."""
        load, launches = runtime.launcher, []

        def launch(launcher: runtime.Launcher, *arguments: Any) -> None:
            launcher(*arguments)
            launches.append((launcher, arguments))

        with runtime.steered(lambda *name: partial(launch, load(*name)), **device._asdict()):
            results = call()
        launcher, arguments = launches.pop()
        launches.clear()
        if arguments[-len(plan.launch_args) :] != plan.launch_args:
            raise RuntimeError(f"{self.operation} did not launch its plan, {plan.launch_args}")
        for index, x in enumerate(arguments):
            if isinstance(x, Tensor) and x.numel() > tensors.setdefault(index, x).numel():
                tensors[index] = x
        others = [... if isinstance(x, Tensor) else x for x in arguments]
        return results, Replay(plan, self.lengths, launcher, others, tensors)

    def _check(self, plan: Plan, results: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        for number, pair in enumerate(zip(results, expected, strict=True), 1):
            if (error := self.operation.difference(*pair)) > TOLERANCE:
                distance = f" by {error:.1e}" if math.isfinite(error) else ""
                raise WrongResult(
                    f"in {self.operation}, on {format_lengths(self.lengths)}, result {number} of "
                    f"{plan.launch_args} differs from the default's{distance}"
                )
