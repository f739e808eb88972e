#!/usr/bin/env python3
"""Compiles the payload's CUDA modules, and fails on spills or serialised wgmma.

Either costs much of a kernel's speed while the results stay right, so no test would notice.
It compiles with the compiler that a call would use and with NVRTC 13.0, which torch's wheels bring,
and needs no GPU. It takes every variant for sm_90a, and for each other architecture one variant of
each module and one of the two compilers, in rotation.
"""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from flashinfer_like.cli.toolkits import find_nvrtc
from flashinfer_like.jit import BuildError, PayloadIntegrityError, compiler, manifest, toolchain

_KERNEL = re.compile(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", re.DOTALL)
_FRAME = re.compile(
    r"Function properties for (\S+)\s\D*(\d+) bytes stack frame, "
    r"(\d+) bytes spill stores, (\d+) bytes spill loads"
)
# The C75xx notes are where ptxas says that it serialised wgmma, added waits or ignored setmaxnreg.
_SLOWDOWN = re.compile(r"^.*(?:\(C75\d\d\)|Potential Performance Loss).*$", re.MULTILINE)


@dataclass(frozen=True)
class Report:
    kernels: list[str]
    faults: list[str]


def read_log(log: str) -> Report:
    """What ptxas said about one cubin."""
    frames = _FRAME.findall(log)
    stack = {name: size for name, size, _, _ in frames}
    found = _KERNEL.findall(log)
    kernels = [
        f"{name}: {used} registers, {stack.get(name)} bytes of stack" for name, used in found
    ]
    faults = [
        f"{name} spills: {stores} bytes stored, {loads} bytes loaded"
        for name, _, stores, loads in frames
        if int(stores) or int(loads)
    ]
    if not found or any(name not in stack for name, _ in found):
        faults.append("the compiler's log lacks the statistics of a kernel")
    return Report(kernels, faults + _SLOWDOWN.findall(log))


def check(sources: manifest.Sources, tools: toolchain.Toolchain | None = None) -> Report:
    """Compiles as the loader would, bypassing the cache. By default, with its compilers too."""
    try:
        return read_log(compiler.compile_module(sources, tools or toolchain.find(sources.arch)).log)
    except BuildError as error:
        return Report([], [f"{error}\n{error.log}"])


def without_launcher(sources: manifest.Sources) -> manifest.Sources:
    return replace(sources, files={**sources.files, sources.host_entry: b""})


def select(payload: manifest.Payload, everything: bool) -> list[manifest.Sources]:
    """The variants to compile."""
    chosen = []
    for module, record in payload.modules.items():
        variants = list(record["variants"])
        if "sm_90a" in record["archs"]:
            chosen += [payload.sources(module, variant, "sm_90a") for variant in variants]
        others = (arch for arch in record["archs"] if arch not in ("cpu", "sm_90a"))
        for turn, arch in enumerate(others):
            for variant in variants if everything else [variants[turn % len(variants)]]:
                sources = payload.sources(module, variant, arch)
                # The launcher is the same for every architecture.
                chosen.append(without_launcher(sources))
    return chosen


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--all", action="store_true", help="every variant, architecture and compiler"
    )
    parser.add_argument("--module", default="", help="only the modules whose name contains this")
    parser.add_argument("--only", choices=("default", "nvrtc"), help="only one of the compilers")
    options = parser.parse_args(argv)
    try:
        payload = manifest.verify()
        nvrtc = None if options.only == "default" else find_nvrtc((13, 0))
    except (PayloadIntegrityError, BuildError) as error:
        sys.exit(str(error))
    targets = [found for found in select(payload, options.all) if options.module in found.module]
    if not targets:
        sys.exit("The payload has no CUDA module to check.")
    work: list[tuple[manifest.Sources, toolchain.Toolchain | None]] = []
    if options.only != "nvrtc":
        work += [(sources, None) for sources in targets]
    if nvrtc:
        work += [(without_launcher(sources), nvrtc) for sources in targets]
    if not (options.all or options.only):
        turns = {sources.label: turn % 2 for turn, sources in enumerate(targets)}
        work = [(x, by) for x, by in work if x.arch == "sm_90a" or turns[x.label] == bool(by)]
    failed = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = pool.map(lambda job: check(*job), work)
        for (sources, tools), report in zip(work, reports, strict=True):
            lines = [*report.kernels, *(f"FAULT: {fault}" for fault in report.faults)]
            print(sources.label + ", by NVRTC 13.0" * bool(tools), *lines, sep="\n  ", flush=True)
            failed += bool(report.faults)
    print(f"{failed} of {len(work)} builds failed.")
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    sys.exit(main())
