"""Error against the float64 recurrence, from easy inputs to those that strain a chunk's inverse."""

import argparse
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from flashinfer_like.cli import progress
from flashinfer_like.cli.bench.contenders import Contender, Failures
from flashinfer_like.cli.bench.options import (
    choose_contenders,
    choose_shapes,
    load_contenders,
    pass_over,
)
from flashinfer_like.cli.measuring.inputs import Arguments, Inputs, unit_rows
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import OnError, reported
from flashinfer_like.reference import gated_delta_rule, relative_error

_HEADS, _LENGTHS = ["2/8"], ["4001+95"]
_KEY_NOISE = 0.02
_BETAS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sigmoid": lambda sigmoid: sigmoid,
    "2 * sigmoid": lambda sigmoid: 2 * sigmoid,
    "0.9": lambda sigmoid: torch.full_like(sigmoid, 0.9),
}


@dataclass(frozen=True)
class Case:
    gates: str
    keys: str
    beta: str

    def arguments(self, inputs: Inputs, shape: Shape) -> Arguments:
        arguments = inputs.arguments(shape, self.gates)
        arguments["beta"] = _BETAS[self.beta](arguments["beta"])
        if self.keys == "repeated":
            k = arguments["k"]
            keys = inputs.normal(k.shape[-1]) + _KEY_NOISE * inputs.normal(*k.shape)
            arguments["k"] = unit_rows(keys).to(k.dtype)
        return arguments


CASES = (
    Case("mixed", "random", "sigmoid"),
    Case("none", "random", "sigmoid"),
    Case("none", "random", "2 * sigmoid"),
    Case("none", "repeated", "0.9"),
    Case("none", "repeated", "2 * sigmoid"),
)


def errors(
    contenders: Sequence[Contender], arguments: Arguments, on_error: OnError
) -> dict[str, tuple[float, float]]:
    """Relative L2 error of each contender's output and final state."""
    names = ("q", "k", "v", "g", "beta", "initial_state", "cu_seqlens")
    expected = gated_delta_rule(**{name: arguments[name] for name in names})
    found = {}
    for contender in contenders:
        # The buffers still hold the previous contender's answer.
        arguments["output"].fill_(torch.nan)
        arguments["output_state"].fill_(torch.nan)
        with reported(contender.name, on_error):
            output, state = contender.bind(arguments)()
            found[contender.name] = (
                relative_error(output, expected[0]),
                relative_error(state, expected[1]),
            )
    return found


def choose_error_shapes(options: argparse.Namespace) -> None:
    """The default is the one shape at which errors are published."""
    choose_shapes(options, _LENGTHS, _HEADS)


def resolve(options: argparse.Namespace) -> None:
    if options.set or "fused" in (options.ours or ()):
        raise ValueError("the accuracy mode takes neither --set nor --ours fused")
    pass_over(options, "gates", "repeats")
    choose_error_shapes(options)
    choose_contenders(options, ["plain", "cp"])


def run(options: argparse.Namespace, failures: Failures) -> bool:
    contenders = load_contenders(options, failures)
    inputs = Inputs(options.shapes, options.device)
    names = [contender.name for contender in contenders]
    rows = [("shape", "gates", "keys", "beta", *names)]
    work = list(itertools.product(options.shapes, CASES))
    for shape, case in progress.counted(work, lambda item: str(item[0])):
        found = errors(contenders, case.arguments(inputs, shape), failures)
        cells = ("{:.2e} / {:.2e}".format(*found[n]) if n in found else "-" for n in names)
        rows.append((str(shape), case.gates, case.keys, case.beta, *cells))
    print(f"Relative L2 error of output / final state\n{table(rows)}")
    return not failures.of_ours
