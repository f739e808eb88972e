"""Host time for a token count and a sequence count never seen before, as in every engine step."""

import argparse
import functools
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

import flashinfer_like
from flashinfer_like.cli.bench import decode
from flashinfer_like.cli.bench.contenders import Contender, Failures, binder
from flashinfer_like.cli.bench.options import (
    choose_contenders,
    choose_shapes,
    load_contenders,
    refuse,
)
from flashinfer_like.cli.measuring.inputs import Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import cell, table
from flashinfer_like.cli.measuring.timing import OnError, reported, synchronize

Binder = Callable[[Arguments], Callable[[], object]]
Pose = Callable[[Shape], Arguments]

# Few enough that a peer with a dozen launches per call does not fill the launch queue.
_CALLS_PER_BATCH = 20
_WARM_BATCHES = 2  # These load the modules, and leave torch's allocator with its blocks.
_MOST_SEQUENCES = 64


def draw(like: Shape, token_counts: Sequence[int], most_sequences: int) -> list[Shape]:
    """A batch for each token count, cut at random. The sequence count is log-uniform."""
    generator, shapes = random.Random(0), []
    for tokens in token_counts:
        sequences = min(round(most_sequences ** generator.random()), tokens)
        cuts = [0, *sorted(generator.sample(range(1, tokens), sequences - 1)), tokens]
        shapes.append(replace(like, lengths=tuple(b - a for a, b in itertools.pairwise(cuts))))
    return shapes


def measure(
    binders: Mapping[str, Binder],
    pose: Pose,
    shapes: Sequence[Shape],
    device: torch.device,
    on_error: OnError,
) -> dict[str, float]:
    """The median, over batches of different shapes, of a batch's mean microseconds for a call."""
    times: dict[str, list[float]] = {name: [] for name in binders}
    for start in range(0, len(shapes), _CALLS_PER_BATCH):
        problems = [pose(shape) for shape in shapes[start : start + _CALLS_PER_BATCH]]
        for name, bind in binders.items():
            with reported(name, on_error):
                calls = [bind(problem) for problem in problems]
                synchronize(device)
                began = time.perf_counter()
                for call in calls:
                    call()
                times[name].append((time.perf_counter() - began) / len(calls))
    synchronize(device)
    measured = {name: found[_WARM_BATCHES:] for name, found in times.items()}
    return {name: 1e6 * statistics.median(found) for name, found in measured.items() if found}


def shapes_needed(repeats: int) -> int:
    return (repeats + _WARM_BATCHES) * _CALLS_PER_BATCH


def rows(
    largest: Shape,
    contenders: Sequence[Contender],
    device: torch.device,
    repeats: int,
    on_error: OnError,
) -> Iterator[tuple[str, dict[str, float]]]:
    """Times by contender for each kind of call. Only ours take part in KDA and attention."""
    count = shapes_needed(repeats)
    # One draw for all rows, so that none meets a token count of another's.
    tokens = random.Random(0).sample(range(1, largest.tokens + 1), 3 * count)
    mixed, single = draw(largest, tokens[count:], _MOST_SEQUENCES), draw(largest, tokens[:count], 1)
    steps = [
        replace(largest, lengths=(1,) * n)
        for n in random.Random(0).sample(range(1, count + 1), count)
    ]
    inputs = Inputs([largest, *mixed, *steps], device)
    channel_gates = -inputs.normal(largest.tokens, largest.value_heads, largest.head_sizes[0]).abs()

    def unhinted(shape: Shape) -> Arguments:
        return inputs.arguments(shape) | {"max_seqlen": None}

    def kda(shape: Shape) -> Arguments:
        return inputs.arguments(shape) | {"g": channel_gates[: shape.tokens]}

    def attention(shape: Shape) -> Arguments:
        given = inputs.arguments(shape)
        names = {"q": "v", "k": "k", "v": "q", "cu_seqlens_q": "cu_seqlens", "output": "output"}
        return {name: given[source] for name, source in names.items()}

    prefills: dict[str, Binder] = {contender.name: contender.bind for contender in contenders}
    peers = [name for name in decode.PEERS if name in prefills]
    decoders = {name: binder(step) for name, step in decode.contenders(peers, on_error).items()}
    step = functools.partial(decode.arguments, inputs, state_dtype=torch.float32)
    several = f"1 to {_MOST_SEQUENCES} sequences"
    work: list[tuple[str, Mapping[str, Binder], Pose, Sequence[Shape]]] = [
        (f"prefill, {several}", prefills, inputs.arguments, mixed[:count]),
        ("the same with no hint", prefills, unhinted, mixed[count:]),
        ("prefill, one sequence", prefills, inputs.arguments, single),
        (f"decode, 1 to {count} sequences", decoders, step, steps),
        (f"KDA, {several}", {"ours": binder(flashinfer_like.chunk_kda)}, kda, mixed[:count]),
    ]
    if len(set(largest.head_sizes)) == 1:
        attend = {"ours": binder(flashinfer_like.varlen_attention)}
        work.append((f"attention, {several}", attend, attention, mixed[:count]))
    for label, binders, pose, shapes in work:
        yield label, measure(binders, pose, shapes, device, on_error)


def resolve(options: argparse.Namespace) -> None:
    refuse(options, "gates")
    choose_shapes(options, ["16384" if options.on_gpu else "1024"])
    choose_contenders(options)
    if options.ours != ["auto"]:
        raise ValueError("the new-shapes mode takes no --ours")
    needed = 3 * shapes_needed(options.repeats)
    if min(shape.tokens for shape in options.shapes) < needed:
        raise ValueError(
            f"for these --repeats, --lengths must allow {needed} different token counts"
        )


def run(options: argparse.Namespace, failures: Failures) -> bool:
    contenders = load_contenders(options, failures)
    names = [contender.name for contender in contenders]
    for shape in options.shapes:
        lines = [(f"host microseconds, up to {shape}", *names)]
        for label, times in rows(shape, contenders, options.device, options.repeats, failures):
            lines.append((label, *(cell(times.get(name), ".1f", "-") for name in names)))
        print(table(lines), end="\n\n")
    return not failures.of_ours
