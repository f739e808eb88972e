#!/usr/bin/env python3
"""Compile other tilings of the Hopper attention kernel, and time them beside cuDNN.

A tiling is HEAD_DIM,STRIPS,KEYS,STAGES,QUERIES_IN_REGISTERS,TAKE_TURNS, as in 128,2,176,2,0,1.
Those that spill or serialise are named and left out. Each of the rest is checked against float64.
Nothing is saved: docs/attention.md says how to adopt a winner.
"""

import argparse
import dataclasses
import itertools
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import attention
from benchmark.contenders import Failures
from benchmark.results import cell
from benchmark.summary import AGREEMENT, table
from benchmark.timing import GraphTimer
from check_kernels import read_log
from flashinfer_like._core import runtime
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.jit import BuildError, compiler, manifest, toolchain
from generator import emit, wgmma
from specs._modules import HALVES
from specs.attention import SPECS, TILINGS, Tiling

Launcher = Callable[..., None]

RIVALS = (
    *("64,3,128,4,0,0", "64,3,96,4,1,1", "64,3,112,4,0,1", "64,3,128,2,0,1"),
    *("64,2,128,4,1,1", "64,2,192,3,1,1", "64,2,192,3,1,0"),
    *("128,2,128,3,1,0", "128,2,128,3,0,1", "128,2,128,2,1,1", "128,2,160,2,0,1"),
    *("128,2,176,2,0,1", "128,3,80,4,0,1"),
    *("256,2,80,2,0,0", "256,2,64,2,0,1"),
)


def parse_tiling(text: str) -> Tiling:
    try:
        head_dim, strips, keys, stages, in_registers, take_turns = map(int, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not six integers") from None
    if head_dim not in (64, 128, 256) or keys not in range(16, 257, 16) or stages < 2:
        raise argparse.ArgumentTypeError(
            f"{text!r} needs a head size of 64, 128 or 256, a multiple of 16 keys up to 256, "
            "and at least 2 stages"
        )
    return Tiling(head_dim, strips, keys, stages, bool(in_registers), bool(take_turns))


def label(tiling: Tiling) -> str:
    return ",".join(str(int(field)) for field in tiling)


def sources_for(tiling: Tiling) -> manifest.Sources:
    """The payload's bf16 module, with this tiling and the wgmma shapes that it needs."""
    name = f"bf16_{TILINGS[0].name}"
    sources = manifest.verify().sources("attention_hopper", name, "sm_90a")
    spec = dataclasses.replace(
        SPECS["attention_hopper"], variants={name: HALVES["bf16"] | tiling.constants()}
    )
    scores = wgmma.Shape(tiling.keys, tiling.queries_in_registers, transpose_b=False)
    changed = {
        "generated/attention_hopper_variant.h": emit.variant_constants_header(spec),
        "generated/wgmma.cuh": wgmma.render(dict.fromkeys([*wgmma.SHAPES, scores])),
    }
    files = {path: text.encode() for path, text in changed.items()}
    return dataclasses.replace(sources, variant=label(tiling), files={**sources.files, **files})


def build(tiling: Tiling) -> compiler.Binaries | None:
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


def bind(
    launcher: Launcher, inputs: attention.Inputs, causal: bool, section_mib: int | None
) -> attention.Call:
    q, k, v, offsets = inputs
    heads, size = q.shape[1:]
    shape = AttentionShape(len(q), len(k), len(offsets) - 1, heads, k.shape[1], size, "bf16")
    plan = plan_attention(shape, runtime.describe(q.device))
    blocks, section_bytes = plan.launch_args
    if section_mib is not None:
        section_bytes = section_mib << 20
    output = torch.full_like(q, torch.nan)
    workspace = q.new_empty(plan.workspace_bytes, dtype=torch.uint8)

    def call() -> torch.Tensor:
        tensors = (q, k, v, output, offsets, offsets, None)
        launcher(*tensors, workspace, size**-0.5, causal, blocks, section_bytes)
        return output

    return call


def measure(launchers: dict[Tiling, Launcher], sections: Sequence[int], repeats: int) -> bool:
    """Prints a table for each shape, and returns whether every result was right."""
    timer, failures, sound = GraphTimer(repeats), Failures(), True
    sizes = {tiling.head_dim for tiling in launchers}
    cases = [case for case in attention.CASES if case.head_size in sizes]
    for case, (mask, causal) in itertools.product(cases, attention.MASKS.items()):
        inputs = case.inputs(torch.device("cuda"))
        calls = attention.prepare(["cudnn"], inputs, case.shape.lengths, causal, failures)
        for tiling, launcher in launchers.items():
            if tiling.head_dim != case.head_size:
                continue
            shipped = tiling in TILINGS
            calls[label(tiling) + " (shipped)" * shipped] = bind(launcher, inputs, causal, None)
            for mib in sections if shipped else ():
                calls[f"{label(tiling)}, {mib} MiB"] = bind(launcher, inputs, causal, mib)
        errors = attention.errors(calls, inputs, causal, failures)
        right = {name: calls[name] for name, error in errors.items() if error <= AGREEMENT}
        sound &= set(calls) - {"cudnn"} <= set(right)
        times = timer.measure(right, failures)
        rows = [(f"{case}, {mask}", "microseconds", "error")]
        for name in sorted(errors, key=lambda name: times.get(name, torch.inf)):
            rows.append((name, cell(times.get(name), ".1f", "-"), f"{errors[name]:.3e}"))
        print("\n" + table(rows), flush=True)
    return sound


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tilings", nargs="*", type=parse_tiling, help="default: the shipped ones and some rivals")
    add("--sections", nargs="*", type=int, default=[8, 32], metavar="MIB", help="default: 8 32")
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--compile-only", action="store_true", help="needs no GPU")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    on_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    if not (on_hopper or options.compile_only):
        parser.error("timing needs an H100 or H200; without one, use --compile-only")

    tilings = list(dict.fromkeys(options.tilings or [*TILINGS, *map(parse_tiling, RIVALS)]))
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
