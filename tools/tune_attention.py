#!/usr/bin/env python3
"""Compile other tilings of the Hopper attention kernels, and time them beside cuDNN.

A forward tiling is HEAD_DIM,STRIPS,KEYS,STAGES,QUERIES_IN_REGISTERS,TAKE_TURNS, as in
128,2,176,2,0,1. A backward one is HEAD_DIM,VALUE_DIM,QUERIES_IN_STEP,KEYS_IN_STEP,
KEYS_IN_REGISTERS,QUERIES_IN_REGISTERS, as in 128,128,64,64,0,2. Those that spill or serialise are
named and left out. Each of the rest is checked against float64. Nothing is saved:
docs/internals/attention.md says how to adopt a winner.
"""

import argparse
import dataclasses
import functools
import itertools
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from check_kernels import read_log
from flashinfer_like._core import runtime
from flashinfer_like.cli.bench import attention
from flashinfer_like.cli.bench.attention import backward
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.text import cell, table
from flashinfer_like.cli.measuring.timing import GraphTimer
from flashinfer_like.jit import BuildError, compiler, manifest, toolchain
from generator import emit, wgmma
from specs._modules import HALVES
from specs.attention import BACKWARD_TILINGS, SPECS, TILINGS, BackwardTiling, Tiling

Launcher = Callable[..., None]
AnyTiling = Tiling | BackwardTiling

RIVALS = (
    *("64,3,128,4,0,0", "64,3,96,4,1,1", "64,3,112,4,0,1", "64,3,128,2,0,1"),
    *("64,2,128,4,1,1", "64,2,192,3,1,1", "64,2,192,3,1,0"),
    *("128,2,128,3,1,1", "128,2,128,3,0,1", "128,2,144,2,1,1", "128,2,160,2,0,1"),
    *("128,2,176,2,0,1", "128,3,80,4,0,1"),
    *("256,2,80,2,0,0", "256,2,64,2,0,1"),
)
BACKWARD_RIVALS = ("64,64,128,128,0,0", "64,64,128,64,0,2", "128,128,64,64,0,2")


def _integers(text: str) -> list[int]:
    words = text.split(",")
    if len(words) != 6 or not all(word.strip().isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not six integers")
    return [int(word) for word in words]


def parse_tiling(text: str) -> Tiling:
    head_dim, strips, keys, stages, in_registers, take_turns = _integers(text)
    if head_dim not in (64, 128, 256) or keys not in range(16, 257, 16) or stages < 2:
        raise argparse.ArgumentTypeError(
            f"{text!r} needs a head size of 64, 128 or 256, a multiple of 16 keys up to 256, "
            "and at least 2 stages"
        )
    return Tiling(head_dim, strips, keys, stages, bool(in_registers), bool(take_turns))


def parse_backward_tiling(text: str) -> BackwardTiling:
    tiling = BackwardTiling(*_integers(text))
    sizes, steps, in_registers = tiling[:2], tiling[2:4], tiling[4:]
    if sizes not in [x[:2] for x in BACKWARD_TILINGS] or set(steps) - {64, 128}:
        raise argparse.ArgumentTypeError(
            f"{text!r} needs the head sizes of a shipped tiling, and steps of 64 or 128 rows"
        )
    if max(in_registers) > 2:
        raise argparse.ArgumentTypeError(f"{text!r} can have at most 2 operands in registers")
    return tiling


def label(tiling: AnyTiling) -> str:
    return ",".join(str(int(field or 0)) for field in tiling[:6])


def sources_for(tiling: AnyTiling) -> manifest.Sources:
    """The payload's bf16 module, with this tiling and the wgmma shapes that it needs."""
    module, shapes = "attention_backward_hopper", list(wgmma.SHAPES)
    if isinstance(tiling, Tiling):
        module = "attention_hopper"
        shapes.append(wgmma.Shape(tiling.keys, tiling.queries_in_registers, transpose_b=False))
    name = next(iter(SPECS[module].variants))
    sources = manifest.verify().sources(module, name, "sm_90a")
    spec = dataclasses.replace(SPECS[module], variants={name: HALVES["bf16"] | tiling.constants()})
    changed = {
        f"generated/{module}_variant.h": emit.variant_constants_header(spec),
        "generated/wgmma.cuh": wgmma.render(dict.fromkeys(shapes)),
    }
    files = {path: text.encode() for path, text in changed.items()}
    return dataclasses.replace(sources, variant=label(tiling), files={**sources.files, **files})


def build(tiling: AnyTiling) -> compiler.Binaries | None:
    try:
        binaries = compiler.compile_module(sources_for(tiling), toolchain.find("sm_90a"))
        faults = read_log(binaries.log).faults
    except BuildError as error:
        faults = [error.cause]
    print(f"{label(tiling)}: {'; '.join(faults) or 'compiled'}", flush=True)
    return None if faults else binaries


def load(binaries: compiler.Binaries, path: Path) -> Launcher:
    import tvm_ffi

    path.write_bytes(binaries.library)
    library = tvm_ffi.load_module(str(path))
    library["attach"](binaries.cubin)
    return lambda *arguments: library["run"](*arguments)


def bind(launcher: Launcher, call: Callable[[], Any], section_mib: int | None) -> Callable[[], Any]:
    """Repeats the launch that `call` would make, with this launcher, and gives its results."""
    arguments: list[Any] = []
    with runtime.steered(lambda *_: lambda *values: arguments.extend(values)):
        results = call()
    if section_mib is not None:  # It follows the scale, the window and the count of blocks.
        arguments[[type(x) for x in arguments].index(float) + 4] = section_mib << 20
    for result in [results] if isinstance(results, torch.Tensor) else results:
        result.fill_(torch.nan)

    def repeat() -> Any:
        launcher(*arguments)
        return results

    return repeat


def measure(launchers: dict[AnyTiling, Launcher], sections: Sequence[int], repeats: int) -> bool:
    """Prints a table for each shape and pass, and returns whether every result was right."""
    timer, sound = GraphTimer(repeats), True
    kinds = (Tiling, BackwardTiling)
    for kind, case, mask in itertools.product(kinds, attention.CASES, attention.MASKS):
        own = {t: x for t, x in launchers.items() if type(t) is kind and t[0] == case.head_size}
        if own:
            with timer.on_its_stream():
                sound &= _measure_case(own, kind is BackwardTiling, case, mask, sections, timer)
    return sound


def _measure_case(
    launchers: dict[AnyTiling, Launcher], is_backward: bool, case: attention.Case, mask: str,
    sections: Sequence[int], timer: GraphTimer,
) -> bool:  # fmt: skip
    inputs, causal, failures = case.inputs(torch.device("cuda")), attention.MASKS[mask], Failures()
    ours = ["ours", "ours_quick"] if is_backward else ["ours"]
    prepare: Any = backward.backward_passes if is_backward else attention.prepare
    make = functools.partial(prepare, inputs=inputs, lengths=case.shape.lengths, causal=causal)
    calls = make(["cudnn"], on_error=failures)
    for (tiling, launcher), name in itertools.product(launchers.items(), ours):
        shipped = tiling in (BACKWARD_TILINGS if is_backward else TILINGS)
        for mib in (None, *sections) if shipped else (None,):
            notes = [label(tiling) + " (shipped)" * (shipped and mib is None)]
            notes += ["quick"] * (name != "ours") + [f"{mib} MiB"] * (mib is not None)
            calls[", ".join(notes)] = bind(launcher, make([name], on_error=failures)[name], mib)
    if is_backward:
        found = backward.pass_errors(calls, inputs, causal, failures, -1)
        errors = {name: max(three) for name, three in found.items()}
    else:
        errors = attention.errors(calls, inputs, causal, failures)
    right = {name: calls[name] for name, error in errors.items() if error <= AGREEMENT}
    times = timer.measure(right, failures)
    rows = [(f"{case}, {mask}{', backward' * is_backward}", "microseconds", "error")]
    for name in sorted(errors, key=lambda name: times.get(name, torch.inf)):
        rows.append((name, cell(times.get(name), ".1f", "-"), f"{errors[name]:.3e}"))
    print("\n" + table(rows), flush=True)
    return set(calls) - {"cudnn"} <= set(right)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tilings", nargs="*", type=parse_tiling, help="default: the shipped ones and some rivals")
    add("--backward", nargs="*", type=parse_backward_tiling, metavar="TILING", help="likewise")
    add("--sections", nargs="*", type=int, default=[8, 32], metavar="MIB", help="default: 8 32")
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--compile-only", action="store_true", help="needs no GPU")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    on_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    if not (on_hopper or options.compile_only):
        parser.error("timing needs an H100 or H200; without one, use --compile-only")

    tilings: list[AnyTiling] = options.tilings
    if options.backward is not None:
        rivals = map(parse_backward_tiling, BACKWARD_RIVALS)
        tilings += options.backward or [*BACKWARD_TILINGS, *rivals]
    tilings = list(dict.fromkeys(tilings or [*TILINGS, *map(parse_tiling, RIVALS)]))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        built = dict(zip(tilings, pool.map(build, tilings), strict=True))
    if options.compile_only or not any(built.values()):
        return int(not all(built.values()))
    with tempfile.TemporaryDirectory() as folder:
        launchers = {
            tiling: load(binaries, Path(folder, f"{label(tiling)}.so"))
            for tiling, binaries in built.items()
            if binaries
        }
        return int(not measure(launchers, options.sections, options.repeats))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
