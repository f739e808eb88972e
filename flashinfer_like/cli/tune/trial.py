"""Runs candidates on one batch, through the same dispatch that will serve the winner."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, cast

import torch

from flashinfer_like._core import runtime
from flashinfer_like.cli.measuring.inputs import Arguments
from flashinfer_like.cli.measuring.timing import GraphTimer, WallTimer
from flashinfer_like.cli.tune.rules import RULES
from flashinfer_like.dispatch import Device, PrefillPlan
from flashinfer_like.dispatch.types import AnyWinner, TuningKey, Winners
from flashinfer_like.gdn_prefill import PreparedPrefill

Timer = GraphTimer | WallTimer
Results = tuple[torch.Tensor, torch.Tensor]

# For the worst row. Rounding moves a row by about 1e-2; a wrong or missing state, by about 1.
_TOLERANCE = 5e-2


class WrongResult(Exception):
    """A plan's result differs from the plain route's."""


@dataclasses.dataclass(frozen=True)
class Trial:
    arguments: Arguments
    device: Device
    key: TuningKey
    timer: Timer

    def speedups(self, candidates: Iterable[AnyWinner]) -> dict[AnyWinner, float]:
        """Checks each candidate's result, then times it side by side with the default plan."""
        default = self._prepare(None)
        calls = {default.plan: default}
        plans: dict[AnyWinner, PrefillPlan] = {}
        for candidate in candidates:
            call = self._prepare(candidate)
            plans[candidate] = call.plan
            calls.setdefault(call.plan, call)
        if len(calls) == 1:
            return dict.fromkeys(plans, 1.0)

        expected = [result.clone() for result in self._run(self._prepare(None, use_cp=False))]
        for plan, call in calls.items():
            error = max(map(_worst_row, self._run(call), expected))
            if error > _TOLERANCE:
                raise WrongResult(f"{plan.launch_args} is {error:.1e} away from the plain route")
        times = self.timer.measure({str(plan): call.run for plan, call in calls.items()})
        return {c: times[str(default.plan)] / times[str(plan)] for c, plan in plans.items()}

    def _prepare(self, candidate: AnyWinner | None, **options: Any) -> PreparedPrefill:
        device = self.device._replace(winners=Winners({self.key: candidate}) if candidate else None)
        with runtime.steered(**device._asdict()):
            return RULES[self.key.rule].prepare(**self.arguments | options)

    def _run(self, call: PreparedPrefill) -> Results:
        # All plans share these buffers, so a row that one skips would look right.
        self.arguments["output"].fill_(math.nan)
        self.arguments["output_state"].fill_(math.nan)
        output, state = cast(Results, call.run())
        return output, state.flatten(2)


def _worst_row(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest relative error in [rows, heads, size]. Small rows count as their head's mean."""
    error = torch.linalg.vector_norm(actual - expected, dim=-1, dtype=torch.float32)
    size = torch.linalg.vector_norm(expected, dim=-1, dtype=torch.float32)
    return float((error / size.maximum(size.mean(0))).nan_to_num(math.inf, math.inf).max())
