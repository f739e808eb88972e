"""The backward pass alone: each contender's forward runs once, and its graph is kept."""

import functools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from flashinfer_like.attention import reference
from flashinfer_like.cli.bench.attention.cases import MASKS, Case, Inputs
from flashinfer_like.cli.bench.attention.contenders import prepare
from flashinfer_like.cli.bench.attention.trial import Errors, Row, Trial, errors_against
from flashinfer_like.cli.measuring.timing import OnError, reported

Passes = dict[str, Callable[[], Sequence[Tensor]]]


def _output_gradient(inputs: Inputs) -> Tensor:
    q, _, v, _ = inputs
    generator = torch.Generator(q.device).manual_seed(1)
    return torch.randn(*q.shape[:2], v.shape[2], generator=generator, device=q.device).to(q.dtype)


def backward_passes(
    names: Iterable[str],
    inputs: Inputs,
    lengths: Sequence[int],
    causal: bool,
    on_error: OnError,
    window: int = -1,
) -> Passes:
    """Calls that give dq, dk and dv. Autograd runs them on the stream that is current now."""
    q, k, v = leaves = [rows.detach().requires_grad_() for rows in inputs[:3]]
    grad, passes = _output_gradient(inputs), Passes()
    calls = prepare(names, (q, k, v, inputs[3]), lengths, causal, on_error, window)
    for name, call in calls.items():
        with reported(name, on_error):
            output = call()
            # cuDNN would copy a gradient whose strides are not its output's.
            own = torch.empty_like(output).copy_(grad.view(output.shape))
            passes[name] = functools.partial(
                torch.autograd.grad, output, leaves, own, retain_graph=True
            )
    return passes


def pass_errors(
    passes: Passes, inputs: Inputs, causal: bool, on_error: OnError, window: int
) -> Errors:
    """The errors of dq, dk and dv against float64, for calls from `backward_passes`."""
    wanted = reference.attention_gradients(
        _output_gradient(inputs), None, *inputs, causal=causal, window_size=(window, -1)
    )
    return errors_against(wanted, passes, on_error)


def gradient_errors(
    names: Iterable[str],
    inputs: Inputs,
    lengths: Sequence[int],
    causal: bool,
    on_error: OnError,
    window: int = -1,
) -> Errors:
    """The errors of dq, dk and dv against float64, for each contender that takes this batch."""
    passes = backward_passes(names, inputs, lengths, causal, on_error, window)
    return pass_errors(passes, inputs, causal, on_error, window)


def measure(trial: Trial, case: Case, mask: str) -> list[Row]:
    inputs, settings = trial.inputs(case), (MASKS[mask], trial.on_error, case.window)
    # A graph can capture a backward pass only on the stream of its forward pass.
    with trial.timer.on_its_stream():
        passes = backward_passes(trial.names, inputs, case.shape.lengths, *settings)
        found = pass_errors(passes, inputs, *settings) if trial.with_errors else {}
        return [Row(case, mask, trial.timer.measure(passes, trial.on_error), found, backward=True)]
