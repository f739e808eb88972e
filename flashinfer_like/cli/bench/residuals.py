"""Measure both phases of attention residuals, beside a copy and the flash-attn-res package.

The default shapes on a GPU are a merge of 1,048,576 tokens in fp16, and 8 blocks of 131,072 tokens
in bf16 with 8 queries and with 1, all at D = 1024. "of copy" is the rate at which a pass moves its
minimal bytes, over that of a copy. The error is the largest relative L2 distance from float64 among
the last tokens' results and gradients. The exit status is 1 if our call fails or an error is above
3e-2.
"""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import attention_residuals
from flashinfer_like._core import runtime
from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import (
    OnError,
    Timer,
    copy_rate,
    device_name,
    reported,
    timer_for,
)
from flashinfer_like.cli.names import DTYPES
from flashinfer_like.dispatch import residuals as planning
from flashinfer_like.dispatch.residuals import Choice, ResidualsShape
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals import passes, reference

Function = Callable[..., Any]

PEER = "flash-attn-res"
EPS = 1e-6
SHAPES = [
    ResidualsShape(True, False, 1, 1, 1 << 20, 1024, "fp16"),
    ResidualsShape(False, False, 8, 8, 1 << 17, 1024, "bf16"),
    ResidualsShape(False, False, 8, 1, 1 << 17, 1024, "bf16"),
]
_CHECKED_TOKENS = 256
_FUNCTIONS: dict[bool, tuple[Function, Function]] = {
    False: (attention_residuals.attend_blocks, reference.attend_blocks),
    True: (attention_residuals.merge_partial, reference.merge_partial),
}


def label(shape: ResidualsShape) -> str:
    phase = "merge" if shape.merge else f"attend {shape.sources}/{shape.queries}"
    return f"{phase} {shape.tokens}x{shape.width} {shape.dtype}"


def minimal_bytes(shape: ResidualsShape) -> int:
    """Each row once, and each lse or gradient of one."""
    logs = shape.queries * (2 if shape.merge and shape.backward else 1)
    return shape.tokens * ((shape.rows_read + shape.rows_written) * shape.row_bytes + 4 * logs)


class Problem:
    """Inputs and the gradients of results, with the token dimensions [1, T] that the peer needs."""

    def __init__(self, shape: ResidualsShape, device: torch.device) -> None:
        generator, dtype = torch.Generator(device).manual_seed(0), DTYPES[shape.dtype]

        def normal(*size: int, dtype: torch.dtype = dtype) -> Tensor:
            return torch.randn(size, dtype=dtype, device=device, generator=generator)

        self.shape = shape
        rows = (1, shape.tokens, shape.width)
        queries = normal(shape.queries, shape.width) * shape.width**-0.5
        logs = normal(shape.queries, 1, shape.tokens, dtype=torch.float32)
        if shape.merge:
            self.inputs = [normal(*rows), queries[0], normal(*rows), logs[0]]
            self.grads = [normal(*rows)]
        else:
            self.inputs = [normal(shape.sources, *rows), queries]
            self.grads = [normal(shape.queries, *rows), logs]

    def calls(self, function: Function) -> dict[str, Callable[[], Any]]:
        bound = functools.partial(function, eps=EPS)
        return {
            "forward": functools.partial(bound, *self.inputs),
            "both": functools.partial(reference.with_gradients, bound, self.inputs, self.grads),
        }

    def our_backward(self) -> object:
        """Without autograd, which could not be captured apart from its forward pass."""
        if self.shape.merge:
            partial, query, out, lse = self.inputs
            merged = (partial, query[None], out, self.grads[0], lse, *[None] * 7)
            return passes.MERGE.backward.run(merged, (EPS,))[8:]
        (blocks, queries), (grad_out, grad_lse) = self.inputs, self.grads
        tensors = (blocks[:, 0], queries, None, grad_out[:, 0], None, grad_lse[:, 0], *[None] * 6)
        return passes.ATTEND.backward.run(tensors, (EPS,))[8:10]

    def error(self, function: Function) -> float:
        """The queries' gradient sums over every token, so it is left to the tests."""
        axis = 1 if self.shape.merge else 2

        def last(tensor: Tensor) -> Tensor:
            if tensor.dim() <= axis:  # the queries
                return tensor.double()
            return tensor[(slice(None),) * axis + (slice(-_CHECKED_TOKENS, None),)].double()

        exact = functools.partial(_FUNCTIONS[self.shape.merge][1], eps=EPS)
        wanted = reference.with_gradients(
            exact, [*map(last, self.inputs)], [*map(last, self.grads)]
        )
        pairs = zip(self.calls(function)["both"](), wanted, strict=True)
        errors = [relative_error(last(x), y) for x, y in pairs if x.dim() > axis]
        return float(torch.tensor(errors).max())  # Unlike Python's max, this keeps a NaN.


def peer_function(shape: ResidualsShape) -> Function | None:
    """None where its kernels do not apply: they take powers of two, 32-bit offsets and bf16."""
    elements = max(shape.sources, shape.queries) * shape.tokens * shape.width
    dtypes = ("bf16", "fp16") if shape.merge else ("bf16",)
    if shape.width.bit_count() != 1 or elements >= 2**31 or shape.dtype not in dtypes:
        return None
    package = importlib.import_module("flash_attn_res")
    phase = "phase_2_online_softmax_merge" if shape.merge else "phase_1_batched_attention"
    function: Function = getattr(package, f"{phase}_triton_op")
    return function


def compare(
    problem: Problem, with_peer: bool, timer: Timer, rate: float, on_error: OnError
) -> tuple[list[tuple[str, ...]], bool]:
    """The table's rows, and whether our calls worked and every result was right."""
    shape = problem.shape
    functions = {"ours": _FUNCTIONS[shape.merge][0]}
    with reported(PEER, on_error):
        if with_peer and (function := peer_function(shape)):
            functions[PEER] = function
    errors, calls = {}, {"ours backward": problem.our_backward}
    for name, function in functions.items():
        with reported(name, on_error):
            errors[name] = problem.error(function)
            calls |= {f"{name} {part}": call for part, call in problem.calls(function).items()}
    times = timer.measure(calls, on_error)

    sizes = {
        "forward": minimal_bytes(shape),
        "backward": minimal_bytes(replace(shape, backward=True)),
    }
    sizes["both"] = sum(sizes.values())
    rows = []
    for part, size in sizes.items():
        ours, theirs = times.get(f"ours {part}"), times.get(f"{PEER} {part}")
        cells = [cell(ours, ".1f", "-"), cell(ratio(size / rate, ours), ".1%", "-")]
        cells += [cell(theirs, ".1f", "-"), cell(ratio(theirs, ours), ".2f", "-")]
        cells += [cell(errors.get(n), ".1e", "-") if part == "both" else "" for n in ("ours", PEER)]
        rows.append((label(shape), part, *cells))
    worked = all(f"ours {part}" in times for part in sizes)
    return rows, worked and all(error <= AGREEMENT for error in errors.values())


def forced(choice: Choice) -> AbstractContextManager[None]:
    """Inside, every CUDA pass is planned with this choice."""
    return runtime.steered(pick=lambda _: choice)


def sweep(problem: Problem, count: int, timer: Timer, rate: float) -> Iterator[tuple[str, ...]]:
    """Rows for the plan's first `count` choices, and its own with more blocks or fewer teams."""
    device = runtime.describe(problem.inputs[0].device)
    forward = problem.calls(_FUNCTIONS[problem.shape.merge][0])["forward"]
    for part, call in (("forward", forward), ("backward", problem.our_backward)):
        shape = replace(problem.shape, backward=part == "backward")
        ranked = planning.ranked_choices(shape, device)
        first = ranked[0]
        others = [first._replace(blocks=blocks) for blocks in (2, 8, 32)]
        others.append(first._replace(teams=max(first.teams // 2, 1)))
        for choice in dict.fromkeys([*ranked[:count], *others]):
            with forced(choice):
                time = timer.measure({part: call})[part]
            share = minimal_bytes(shape) / rate / time
            yield label(shape), part, *map(str, choice), f"{time:.1f}", f"{share:.1%}"


def _shapes(options: argparse.Namespace) -> list[ResidualsShape]:
    on_gpu = options.on_gpu
    if on_gpu and not (options.phases or options.tokens or options.width or options.dtype):
        return SHAPES
    counts = []
    for phase in options.phases or ["merge", "8/8"]:
        sources, _, queries = ("1/1" if phase == "merge" else phase).partition("/")
        if not (sources.isdecimal() and queries.isdecimal()):
            raise ValueError(f"--phases has {phase!r}; each must be merge or N/Q, such as 8/4")
        counts.append((phase == "merge", int(sources), int(queries)))
    sizes = (options.tokens or [1 << 17 if on_gpu else 2048], options.width or [1024])
    shapes = [
        ResidualsShape(merge, False, sources, queries, tokens, width, options.dtype or "bf16")
        for (merge, sources, queries), tokens, width in itertools.product(counts, *sizes)
    ]
    for shape in shapes:
        planning.plan_residuals(shape, runtime.describe(options.device))
    return shapes


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--phases", nargs="+", metavar="merge|N/Q", help="N blocks, Q queries; default: merge 8/8")
    add("--tokens", nargs="+", type=int, help="default: 131072; on the CPU 2048")
    add("--width", nargs="+", type=int, help="D; default: 1024")
    add("--dtype", choices=DTYPES, help="default: bf16")
    add("--peers", nargs="*", choices=[PEER], help="default: it, if installed; bare: none")
    add("--sweep", type=int, default=0, metavar="COUNT", help="also time this many plans")


def resolve(options: argparse.Namespace) -> None:
    if min([options.sweep + 1, *(options.tokens or ())]) < 1:
        raise ValueError("--sweep and --tokens must be at least 1")
    if options.sweep and not options.on_gpu:
        raise ValueError("--sweep needs a GPU")
    if options.peers is None:
        options.peers = [PEER] if options.on_gpu and packages.installed("flash_attn_res") else []
    options.shapes = _shapes(options)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    device, repeats = options.device, options.repeats
    timer = timer_for(device, repeats)
    rate = copy_rate(timer, device)
    print(f"{device_name(device)}, copying at {rate / 1e3:.0f} GB/s", flush=True)
    header = ("microseconds", "pass", "ours", "of copy", PEER, "speed-up", "our error", "its error")
    sound = True
    for shape in options.shapes:
        problem = Problem(shape, device)
        rows, right = compare(problem, bool(options.peers), timer, rate, failures)
        print(f"\n{table([header, *rows])}", flush=True)
        sound &= right
        if options.sweep and right:
            columns = ("microseconds", "pass", *Choice._fields, "ours", "of copy")
            print(f"\n{table([columns, *sweep(problem, options.sweep, timer, rate)])}", flush=True)
    return sound
