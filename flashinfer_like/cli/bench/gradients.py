"""The gradients mode: each gradient's error against float64 autograd, in the accuracy cases."""

import argparse
import itertools

from flashinfer_like.cli.bench import accuracy, training
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.options import load_contenders, refuse
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.text import table


def resolve(options: argparse.Namespace) -> None:
    refuse(options, "gates", "repeats")
    accuracy.choose_error_shapes(options)
    training.choose_trainers(options)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    contenders = load_contenders(options, failures)
    inputs = Inputs(options.shapes, options.device)
    rows: list[tuple[str, ...]] = [
        ("shape", "gates", "keys", "beta", "contender", *training.TRACKED)
    ]
    for shape, case in itertools.product(options.shapes, accuracy.CASES):
        problem = training.gdn_problem(inputs, case.arguments(inputs, shape))
        for name, errors in problem.errors(contenders, training.gdn_reference, failures).items():
            cells = (f"{error:.2e}" for error in errors)
            rows.append((str(shape), case.gates, case.keys, case.beta, name, *cells))
    print(f"Relative L2 error of each input's gradient\n{table(rows)}")
    return not failures.of_ours
