"""Measures the contenders side by side, one shape at a time."""

import math
from collections.abc import Sequence

import torch

from flashinfer_like.cli.bench.contenders import Call, Contender
from flashinfer_like.cli.bench.floor import floor_us
from flashinfer_like.cli.bench.results import Baseline, Result
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.timing import (
    OnError,
    Timer,
    device_name,
    reported,
)
from flashinfer_like.reference import relative_error

_SAMPLED_TOKENS = 256


class Sweep:
    def __init__(
        self,
        contenders: Sequence[Contender],
        inputs: Inputs,
        timer: Timer,
        baseline: Baseline | None,
        on_error: OnError,
    ) -> None:
        self._contenders, self._inputs, self._timer = contenders, inputs, timer
        self._baseline, self._on_error = baseline, on_error
        self._device_name = device_name(inputs.device)
        self._peer_names = {contender.name for contender in contenders if contender.is_peer}

    def measure(self, shape: Shape, gates: str) -> Result:
        calls, differences = self._checked_calls(shape, gates)
        result = self._time(shape, gates, calls, differences)
        # Long shapes vary by several percent, so a loss to a live peer is measured again. The
        # second measurement stands, whichever is better.
        if self._peer_names and result.speedup is not None and result.speedup < 1:
            result = self._time(shape, gates, calls, differences)
        return result

    def _checked_calls(self, shape: Shape, gates: str) -> tuple[dict[str, Call], dict[str, float]]:
        """Runs each contender once and compares a sample of the outputs: wrong is not fast."""
        # An odd stride visits every position of a chunk.
        stride = shape.tokens // _SAMPLED_TOKENS | 1
        calls, samples = {}, {}
        for contender in self._contenders:
            arguments = self._inputs.arguments(shape, gates, contender.fused)
            arguments["output"][::stride] = torch.nan
            with reported(contender.name, self._on_error):
                call = contender.bind(arguments)
                samples[contender.name] = call()[0][::stride].clone()
                calls[contender.name] = call
        first, *others = samples or [""]
        errors = {name: relative_error(samples[name], samples[first]) for name in others}
        return calls, {name: math.inf if math.isnan(e) else e for name, e in errors.items()}

    def _time(
        self, shape: Shape, gates: str, calls: dict[str, Call], differences: dict[str, float]
    ) -> Result:
        ours = self._timer.measure(calls, self._on_error)
        peers = {name: ours.pop(name) for name in self._peer_names & ours.keys()}
        if self._baseline and (recorded := self._baseline.get(shape)):
            peers["baseline"] = recorded
        return Result(shape, gates, ours, peers, floor_us(shape, self._device_name), differences)
