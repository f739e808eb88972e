"""Measure GDN beside the installed peers, in bf16.

modes:
  speed       time per call: on a GPU a CUDA graph with L2 flushed, on the CPU the wall clock
  host        host time per eager and per prepared call
  new-shapes  host time per eager call whose token and sequence counts were never seen before
  first-call  the first call of a fresh process, on a cold and a warm cache, with each compiler
  compilers   kernel time when built by NVRTC, over the time when built by nvcc
  accuracy    error against a float64 recurrence in five cases
  decode      a step of one token or of drafts on a pool, beside FlashInfer and a copy of the states
  conv-norm   the convolution and the gated norm, forward and backward, beside FLA and a copy
  layer       one Qwen3.5 layer of transformers, with our adapter off and on
  training    time and memory of the forward and backward passes, beside the peers that train
  gradients   each gradient's error against float64 autograd, in the same five cases
  attention   varlen_attention beside FlashAttention-4 and cuDNN; see `bench.py attention --help`
  residuals   attention residuals beside a copy and flash-attn-res; see `bench.py residuals --help`
  kda         GDN-2 and KDA beside FLA and cuDNN; see `bench.py kda --help`
  kda-decode  recurrent_kda beside FlashInfer and FLA; see `bench.py kda-decode --help`
  kda-training  their backward passes beside FLA and cuDNN; see `bench.py kda-training --help`
  ranks       one rank's share of a long sequence beside FLA; see `bench.py ranks --help`

examples:
  tools/bench.py --set grid serving --gates mixed none --csv results.csv
  tools/bench.py --heads 16/32 --lengths 8192 7000+37x32 --ours auto plain cp
  tools/bench.py --heads 30/30 --head-size 96/192 --lengths 8192 --peers fla
  tools/bench.py accuracy --peers flashinfer
  tools/bench.py decode --heads 16/32 --lengths 1x128 4x128 --states fp32 bf16

The exit status is 1 if one of our calls fails or the contenders' outputs disagree.
"""

import functools
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from flashinfer_like.cli import progress
from flashinfer_like.cli.bench import (
    accuracy,
    attention,
    compilers,
    conv_norm,
    decode,
    first_call,
    kda,
    kda_decode,
    kda_training,
    latency,
    new_shapes,
    peers,
    ranks,
    residuals,
    training,
)
from flashinfer_like.cli.bench.contenders import OURS, Contender, Failures
from flashinfer_like.cli.bench.options import parse
from flashinfer_like.cli.bench.results import ResultWriter
from flashinfer_like.cli.bench.summary import AGREEMENT, disagreements, list_times, summarise
from flashinfer_like.cli.bench.sweep import Sweep
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import device_name, timer_for

# A longer run that goes to a file prints its summary alone.
_LISTED_RESULTS = 20
_WITH_OWN_OPTIONS = {
    "attention": attention.main,
    "residuals": residuals.main,
    "kda": kda.main,
    "kda-decode": kda_decode.main,
    "kda-training": kda_training.main,
    "ranks": ranks.main,
}


def run_speed(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> bool:
    """Returns whether the contenders agreed on every shape."""
    device, timer = options.device, timer_for(options.device, options.repeats)
    sweep = Sweep(contenders, Inputs(options.shapes, device), timer, options.baseline, failures)
    names = [contender.name for contender in contenders] + ["baseline"] * bool(options.baseline)
    work = list(itertools.product(dict.fromkeys(options.gates), options.shapes))
    results = []
    with open(options.csv or os.devnull, "w", newline="") as file:
        writer = ResultWriter(file, names, device_name(device))
        for gates, shape in progress.counted(work, lambda item: f"{item[1]} {item[0]}"):
            try:
                results.append(sweep.measure(shape, gates))
            except RuntimeError as error:  # such as a fault that leaves the GPU unusable
                raise RuntimeError(f"stopped at {shape}, gates {gates}") from error
            writer.write(results[-1])

    if options.csv is None or len(results) <= _LISTED_RESULTS:
        print(list_times(results, names), end="\n\n")
    print(summarise(results))
    disputed = disagreements(results)
    if disputed:
        print(f"\n{len(disputed)} outputs DISAGREE with the first contender's:")
        print(*disputed[:_LISTED_RESULTS], sep="\n")
    return not disputed


def run_host(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> None:
    inputs = Inputs(options.shapes, options.device)
    names = [contender.name for contender in contenders]
    rows = [("host microseconds", *names)]
    for shape in options.shapes:
        times = latency.host_times(contenders, shape, inputs, options.repeats, failures)
        rows.append((str(shape), *(cell(times.get(name), ".1f", "-") for name in names)))
    print(table(rows))


def run_new_shapes(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> None:
    names = [contender.name for contender in contenders]
    for shape in options.shapes:
        rows = [(f"host microseconds, up to {shape}", *names)]
        for label, times in new_shapes.rows(
            shape, contenders, options.device, options.repeats, failures
        ):
            rows.append((label, *(cell(times.get(name), ".1f", "-") for name in names)))
        print(table(rows), end="\n\n")


def run_accuracy(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> None:
    inputs = Inputs(options.shapes, options.device)
    names = [contender.name for contender in contenders]
    rows = [("shape", "gates", "keys", "beta", *names)]
    work = list(itertools.product(options.shapes, accuracy.CASES))
    for shape, case in progress.counted(work, lambda item: str(item[0])):
        errors = accuracy.errors(contenders, case.arguments(inputs, shape), failures)
        cells = ("{:.2e} / {:.2e}".format(*errors[n]) if n in errors else "-" for n in names)
        rows.append((str(shape), case.gates, case.keys, case.beta, *cells))
    print(f"Relative L2 error of output / final state\n{table(rows)}")


def run_decode(options: Namespace, failures: Failures) -> bool:
    """Returns whether our call worked, and the contenders agreed, on every shape."""
    device, timer = options.device, timer_for(options.device, options.repeats)
    inputs, steps = Inputs(options.shapes, device), decode.contenders(options.peers, failures)
    binders = {name: decode.as_given(step) for name, step in steps.items()}
    names = [*steps, "copy"]
    rows = [("microseconds", "state", *names, "speed-up", "commit", "speed-up", "difference")]
    sound = True
    for state, shape in itertools.product(options.states, options.shapes):
        arguments = functools.partial(decode.arguments, inputs, shape, decode.STATE_DTYPES[state])
        times, difference = decode.measure(binders, arguments, timer, failures)
        peer, commit = times.get("flashinfer"), times.get("commit")
        cells = [cell(times.get(name), ".1f", "-") for name in names]
        cells += [cell(ratio(peer, times.get("ours")), ".2f", "-"), cell(commit, ".1f", "-")]
        cells += [cell(ratio(peer and peer + times["copy"], commit), ".2f", "-")]
        rows.append((str(shape), state, *cells, cell(peer and difference, ".1e", "-")))
        sound &= "ours" in times and difference <= AGREEMENT
    print(table(rows))
    return sound


def run_conv_norm(options: Namespace, failures: Failures) -> bool:
    """Likewise."""
    timer, inputs = (
        timer_for(options.device, options.repeats),
        Inputs(options.shapes, options.device),
    )
    names, sound = ["ours", *dict.fromkeys(options.peers)], True
    columns = [*names, "copy", *(f"{name} both" for name in names)]
    rows = [("microseconds", "step", *columns, "copy's rate", "speed-up", "difference")]
    for shape in options.shapes:
        for problem in conv_norm.problems(inputs, shape):
            times, difference = conv_norm.measure(problem, names, timer, failures)
            speedup = ratio(times.get("fla both"), times.get("ours both"))
            cells = [cell(times.get(name), ".1f", "-") for name in columns]
            cells += [cell(ratio(times["copy"], times.get("ours")), ".0%", "-")]
            cells += [cell(speedup, ".2f", "-"), cell(speedup and difference, ".1e", "-")]
            rows.append((str(shape), problem.name, *cells))
            sound &= "ours both" in times and difference <= AGREEMENT
    print(table(rows))
    return sound


def run_training(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> bool:
    """Returns whether the contenders' results and gradients agreed on every shape."""
    device, timer = options.device, timer_for(options.device, options.repeats)
    inputs, agreed = Inputs(options.shapes, device), True
    rows: list[tuple[str, ...]] = [("microseconds", "gates", *training.COLUMNS)]
    for gates, shape in itertools.product(options.gates, options.shapes):
        problem = training.gdn_problem(inputs, inputs.arguments(shape, gates))
        for name, step in training.measure(contenders, problem, timer, failures).items():
            rows.append((str(shape), gates, name, *step.cells()))
            agreed &= step.difference <= AGREEMENT
    print(table(rows))
    return agreed


def run_gradients(options: Namespace, contenders: Sequence[Contender], failures: Failures) -> None:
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


def run_layer(options: Namespace) -> bool:
    """Returns whether the adapter left every output as it was."""
    # The adapter loads torch's compiler, which would slow the start of every other mode.
    from flashinfer_like.cli.bench import layer

    rows = [("wall milliseconds", "step", "transformers", "ours", "speed-up", "difference")]
    agreed = True
    for shape in options.shapes:
        for step in layer.compare(shape, options.device, options.repeats):
            times = (f"{step.off_us / 1e3:.3f}", f"{step.on_us / 1e3:.3f}")
            verdict = (f"{step.speed_up:.2f}x", f"{step.difference:.1e}")
            rows.append((str(shape), step.name, *times, *verdict))
            agreed &= step.difference <= AGREEMENT
    print(f"{layer.describe_baseline()}\n{table(rows)}")
    return agreed


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _WITH_OWN_OPTIONS:
        return _WITH_OWN_OPTIONS[argv[0]](argv[1:])
    options = parse(argv, __doc__)
    print(device_name(options.device), end="\n\n", flush=True)
    if options.mode == "first-call":
        return int(not first_call.run(options.shapes, options.device))
    if options.mode == "compilers":
        return int(not compilers.run(options.device, options.repeats))
    if options.mode == "layer":
        return int(not run_layer(options))

    failures = Failures()
    if options.mode == "decode":
        return int(not run_decode(options, failures))
    if options.mode == "conv-norm":
        return int(not run_conv_norm(options, failures))

    ours = [OURS[name] for name in options.ours]
    contenders = ours + peers.load(dict.fromkeys(options.peers), failures)
    agreed = True
    if options.mode == "speed":
        agreed = run_speed(options, contenders, failures)
    elif options.mode == "training":
        agreed = run_training(options, contenders, failures)
    elif options.mode == "gradients":
        run_gradients(options, contenders, failures)
    elif options.mode == "host":
        run_host(options, contenders, failures)
    elif options.mode == "new-shapes":
        run_new_shapes(options, contenders, failures)
    else:
        run_accuracy(options, contenders, failures)
    return int(not agreed or any(contender in failures for contender in ours))
