"""Measure chunk_gated_delta_rule2 and chunk_kda beside FLA's chunk_gdn2 and chunk_kda, in bf16.

The defaults on a GPU are 32 heads of 128/128 and 64/128 on 1024x32, 8192 and a ragged batch. The
exit status is 1 if our call fails or FLA's results differ from ours by more than 3e-2.
"""

import argparse
import contextlib
import importlib
import itertools
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from flashinfer_like import chunk_gated_delta_rule2, chunk_kda
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import kda as planning

from .contenders import Failures
from .inputs import GATES, Arguments, Inputs
from .results import cell, ratio
from .shapes import Shape, cross, parse_head_sizes
from .summary import AGREEMENT, largest_difference, table
from .timing import device_name, reported, timer_for

Call = Callable[[], Sequence[Tensor]]  # gives the output and the final states

RULES: dict[str, Callable[..., object]] = {"gdn2": chunk_gated_delta_rule2, "kda": chunk_kda}
_LENGTHS = ["1024x32", "8192", "3001+1777+950+611+333+129+64+7"]


def arguments(rule: str, shape: Shape, device: torch.device, gates: str = "mixed") -> Arguments:
    """GDN's benchmark inputs, with each head's channels spread over its range of decay rates."""
    inputs, (key_dim, value_dim) = Inputs([shape], device), shape.head_sizes
    given, rows = inputs.arguments(shape), (shape.tokens, shape.value_heads)
    rates = 2 * torch.logspace(*GATES[gates], key_dim, device=device)
    given["g"] = torch.special.ndtr(inputs.normal(*rows, key_dim)).mul_(-rates)
    if rule == "gdn2":
        given["beta"] = inputs.normal(*rows, key_dim, dtype=torch.bfloat16).sigmoid_()
        given["w"] = inputs.normal(*rows, value_dim, dtype=torch.bfloat16).sigmoid_()
    return given


def bind_fla(rule: str, given: Arguments) -> Call:
    """FLA's Triton kernels on the same problem."""
    os.environ["FLA_FLASH_KDA"] = "0"  # or FLA hands the call to FlashKDA where that is installed
    function = getattr(importlib.import_module(f"fla.ops.{rule}"), f"chunk_{rule}")
    batched = [given[name][None] for name in ("q", "k", "v", "g", "beta", "w") if name in given]
    shared = ("initial_state", "cu_seqlens", "use_qk_l2norm_in_kernel")
    options = {name: given[name] for name in shared if name in given}

    @torch.no_grad()
    def call() -> Sequence[Tensor]:
        output, states = function(*batched, **options, output_final_state=True, state_v_first=True)
        return output[0], states

    return call


def _bind_ours(rule: str, given: Arguments, rows: int | None) -> Call:
    def call() -> Sequence[Tensor]:
        with runtime.steered(pick=lambda _: rows) if rows else contextlib.nullcontext():
            RULES[rule](**given)
        return given["output"], given["output_state"]

    return call


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.py kda", description=__doc__)
    add = parser.add_argument
    add("--rules", nargs="+", choices=RULES, default=list(RULES), help="default: both")
    add("--heads", type=int, help="default: 32; CPU: 4")
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", nargs="+", default=["128/128", "64/128"], metavar="K/V")
    add("--l2norm", action="store_true", help="every contender normalises q and k")
    add("--rows", action="store_true", help="also time each split of V, to check dispatch's choice")
    add("--peers", nargs="*", choices=["fla"], help="default: fla on a GPU")
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--device", choices=("cuda", "cpu"), help="default: cuda where there is a GPU")
    options = parser.parse_args(argv)
    on_gpu = options.device != "cpu" and torch.cuda.is_available()
    if (options.device == "cuda" or options.rows) and not on_gpu:
        parser.error("--device cuda and --rows need a GPU")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    options.device = torch.device("cuda" if on_gpu else "cpu")
    options.fla = on_gpu if options.peers is None else bool(options.peers)
    heads = (32 if on_gpu else 4) if options.heads is None else options.heads
    try:
        shapes = cross([f"{heads}/{heads}"], options.lengths or (_LENGTHS if on_gpu else ["2048"]))
        sizes = [parse_head_sizes(text) for text in options.head_size]
    except ValueError as error:
        parser.error(str(error))
    options.shapes = [replace(shape, head_sizes=size) for size in sizes for shape in shapes]
    return options


def main(argv: Sequence[str]) -> int:
    options, failures = _parse(argv), Failures()
    device, repeats = options.device, options.repeats
    timer = timer_for(device, repeats)
    ours = {"ours": None} | {f"{n} rows": n for n in planning.BLOCK_ROWS if options.rows}
    names = [*ours, *["fla"] * options.fla]
    lines = [("microseconds", "rule", *names, "speed-up", "difference")]
    speedups: dict[str, list[float]] = {}
    sound = True
    print(device_name(device), end="\n\n", flush=True)
    for rule, shape in itertools.product(options.rules, options.shapes):
        given = arguments(rule, shape, device) | {"use_qk_l2norm_in_kernel": options.l2norm}
        calls = {
            name: _bind_ours(rule, given, rows)
            for name, rows in ours.items()
            if (rows or 0) <= shape.head_sizes[1]
        }
        difference = None
        if options.fla:
            with reported("fla", failures):
                peer = bind_fla(rule, given)
                difference = largest_difference([calls["ours"](), peer()])
                calls["fla"] = peer
        times = timer.measure(calls, failures)
        sound &= "ours" in times and (difference is None or difference <= AGREEMENT)
        if speedup := ratio(times.get("fla"), times.get("ours")):
            speedups.setdefault(rule, []).append(speedup)
        cells = (cell(times.get(name), ".1f", "-") for name in names)
        verdict = (cell(speedup, ".2f", "-"), cell(difference, ".1e", "-"))
        lines.append((str(shape), rule, *cells, *verdict))
    print(table(lines))
    for rule, ratios in speedups.items():
        mean = f"{statistics.geometric_mean(ratios):.2f}x (geomean of {len(ratios)})"
        print(f"{rule}, speed over fla: {mean}, worst {min(ratios):.2f}x")
    return int(not sound)
