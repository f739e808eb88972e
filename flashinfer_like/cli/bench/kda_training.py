"""Measure the backward passes of chunk_gated_delta_rule2 and chunk_kda beside FLA and cuDNN.

The shapes are those of the kda mode. Ours has use_cp="auto", and `plain` is the default call.
The exit status is 1 if our call fails or a peer's tensors differ from ours by more than 3e-2.
"""

import argparse
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from flashinfer_like.cli.bench import kda, training
from flashinfer_like.cli.bench.contenders import Contender, Failures, binder
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.inputs import Arguments, Inputs
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import device_name, timer_for
from flashinfer_like.kda.reference import gated_delta_rule2

_Case = tuple[tuple[str, str, str], training.Problem, list[Contender]]


def _reference(given: Arguments) -> Any:
    beta = given["beta"][..., None] if "w" not in given else None
    gates = (given["beta"], given["w"]) if beta is None else (beta, beta)
    names = "initial_state", "cu_seqlens", "use_qk_l2norm_in_kernel"
    return inspect.unwrap(gated_delta_rule2)(
        *(given[name] for name in "qkvg"), *gates, **{name: given[name] for name in names}
    )


def _ours(rule: str) -> list[Contender]:
    function = kda.RULES[rule]
    return [
        Contender("ours", binder(function, use_cp="auto")),
        Contender("ours_plain", binder(function)),
    ]


def _cases(options: argparse.Namespace) -> Iterator[_Case]:
    for rule, gates, shape in itertools.product(options.rules, options.gates, options.shapes):
        given = kda.arguments(rule, shape, options.device, gates)
        given["use_qk_l2norm_in_kernel"] = options.l2norm
        names = *training.TRACKED, *["w"] * (rule == "gdn2")
        binders: dict[str, Any] = {x: kda.PEERS[x] for x in kda.peers_of(rule, options)}
        peers = [Contender(name, functools.partial(bind, rule)) for name, bind in binders.items()]
        problem = training.Problem(Inputs([shape], options.device), given, names)
        yield (str(shape), rule, gates), problem, _ours(rule) + peers


def _print_times(options: argparse.Namespace, failures: Failures) -> bool:
    timer, agreed = timer_for(options.device, options.repeats), True
    rows: list[tuple[str, ...]] = [("microseconds", "rule", "gates", *training.COLUMNS)]
    speedups: dict[str, list[float]] = {}
    for case, problem, contenders in _cases(options):
        steps = training.measure(contenders, problem, timer, failures)
        rows += [(*case, name, *step.cells()) for name, step in steps.items()]
        agreed &= all(step.difference <= AGREEMENT for step in steps.values())
        peers = [steps[name].backward_us for name in options.peers if name in steps]
        for name in steps.keys() - set(options.peers) if peers else ():
            label = f"{name}, {case[1]}, {case[2]} gates"
            if min(*peers, steps[name].backward_us) > 0:
                speedups.setdefault(label, []).append(min(peers) / steps[name].backward_us)
            else:  # A backward time is a difference, which noise can make negative.
                print(f"{label}, {case[0]}: too noisy for a speed-up; raise --repeats")
    print(table(rows))
    kda.print_speedups(dict(sorted(speedups.items())))
    return agreed


def _print_errors(options: argparse.Namespace, failures: Failures) -> None:
    rows: list[tuple[str, ...]] = [("shape", "rule", "gates", "contender", *training.TRACKED, "w")]
    for case, problem, contenders in _cases(options):
        for name, errors in problem.errors(contenders, _reference, failures).items():
            cells = [f"{error:.2e}" for error in errors]
            rows.append((*case, name, *cells, *["-"] * (case[1] == "kda")))
    print(f"Relative L2 error of each input's gradient\n{table(rows)}")


def configure(parser: argparse.ArgumentParser) -> None:
    kda.add_shared_options(parser)
    parser.add_argument(
        "--errors",
        action="store_true",
        help="each gradient's error against float64 instead, which keeps a state for every token",
    )


def resolve(options: argparse.Namespace) -> None:
    if options.errors and "repeats" in options.given:
        raise ValueError("--errors times nothing, so leave out --repeats")
    kda.choose_shapes_and_peers(options)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    print(device_name(options.device), end="\n\n", flush=True)
    if options.errors:
        _print_errors(options, failures)
    agreed = options.errors or _print_times(options, failures)
    return agreed and not failures.of_ours
