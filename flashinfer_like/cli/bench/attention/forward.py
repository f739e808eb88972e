"""The forward pass on contiguous keys."""

from flashinfer_like.attention import reference
from flashinfer_like.cli.bench.attention.cases import MASKS, Case, Inputs
from flashinfer_like.cli.bench.attention.contenders import Call, prepare
from flashinfer_like.cli.bench.attention.trial import Row, Trial, errors_against
from flashinfer_like.cli.measuring.timing import OnError


def errors(
    calls: dict[str, Call], inputs: Inputs, causal: bool, on_error: OnError, window: int = -1
) -> dict[str, float]:
    """The error of each call that works."""
    wanted, _ = reference.attention(*inputs, causal=causal, window_size=(window, -1))
    return {name: error for name, (error,) in errors_against([wanted], calls, on_error).items()}


def measure(trial: Trial, case: Case, mask: str) -> list[Row]:
    inputs, settings = trial.inputs(case), (MASKS[mask], trial.on_error, case.window)
    calls = prepare(trial.names, inputs, case.shape.lengths, *settings)
    found = errors(calls, inputs, *settings) if trial.with_errors else {}
    times = trial.timer.measure(calls, trial.on_error)
    return [Row(case, mask, times, {name: (error,) for name, error in found.items()})]
