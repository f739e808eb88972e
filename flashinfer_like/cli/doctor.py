"""The `doctor` command. It compiles nothing and writes nothing."""

import argparse
import os
import platform
import textwrap
from collections import Counter

from flashinfer_like import __version__, tuning_file
from flashinfer_like.cli import selection
from flashinfer_like.dispatch import Device
from flashinfer_like.jit import BuildError, cache, loader, machine, manifest, toolchain

HELP = "Show the compilers, driver, devices, cache and tuning that were found, and what to fix."


def configure(parser: argparse.ArgumentParser) -> None:
    selection.configure(parser)
    parser.epilog = (
        "Exits 1 if the GPUs, or with none the CPU, lack a module that cannot be built, "
        "or if the tuning file cannot be used."
    )


def run(options: argparse.Namespace) -> int:
    chosen = selection.read(options)
    _show("package", f"{__version__}, Python {platform.python_version()}, {platform.machine()}")
    _show("tvm-ffi", machine.ffi_version())
    payload = manifest.verify()
    _show("payload", f"intact, in {manifest.PAYLOAD_DIR}")
    gpus = _show_gpus()
    present = {gpu.arch for gpu in gpus} or {"cpu"}
    supported = sorted({arch for _, _, arch in payload.targets(*present)})
    if served := sorted(present.intersection(supported)):
        selection.require_kernels(chosen, payload, served)
    problems = [
        f"There is no kernel for {arch}. The supported devices are {', '.join(supported)}."
        for arch in sorted(present.difference(supported))
    ]
    problems += _show_cache() + _show_tuning(gpus)
    for arch in supported:
        obstacle = _show_compilers(arch, chosen.flags)
        modules = [payload.sources(*target) for target in chosen.targets(payload, arch)]
        built = {sources.label: loader.find_built(sources) for sources in modules}
        if arch != "cpu" and arch not in present:
            count = sum(map(bool, built.values()))
            _show("modules", f"{arch}: {count} of {len(built)} cached, none needed here")
            continue
        lacking = "MISSING" if arch in present else "not needed here"
        for label, entry in built.items():
            state = "cached" if entry else lacking if obstacle else "will compile on first use"
            _show("module", f"{label}: {state}")
        if obstacle and arch in present and not all(built.values()):
            problems.append(_denial(modules) or obstacle)
    for problem in dict.fromkeys(problems):
        _show("fix", problem)
    if not problems:
        print("Nothing to fix.")
    return 1 if problems else 0


def _show(label: str, text: str) -> None:
    print(f"{label:11}{textwrap.indent(text, ' ' * 11).lstrip()}", flush=True)


def _show_gpus() -> list[Device]:
    import torch

    from flashinfer_like._core import runtime

    _show("torch", f"{torch.__version__}, CUDA {torch.version.cuda or 'not included'}")
    driver = machine.driver_version()
    _show("driver", f"up to CUDA {driver[0]}.{driver[1]}" if driver else "none")
    if torch.version.hip or not torch.cuda.is_available():
        advice = " Check CUDA_VISIBLE_DEVICES, and that torch is built for this driver's CUDA."
        _show("device", f"torch sees no NVIDIA GPU.{advice if driver else ''}")
        return []
    gpus = [runtime.describe(torch.device("cuda", i)) for i in range(torch.cuda.device_count())]
    for index, gpu in enumerate(gpus):
        _show("device", f"cuda:{index}, {gpu.card}, {gpu.arch}, {gpu.processors} SMs")
    return gpus


def _show_compilers(arch: str, flags: str) -> str | None:
    """Returns what stands in the way of compiling for `arch`, if anything does."""
    obstacle = None
    try:
        found = toolchain.find(arch)
    except BuildError as error:
        _show("compiler", f"{arch}: none")
        obstacle = str(error)
    else:
        compiler = found.device or found.host
        _show("compiler", f"{arch}: {compiler.location}, {compiler.identity}")
    if loader.compiling_is_forbidden():
        command = f"flashinfer-like build --arch {arch}{flags}"
        return f"{loader.NO_COMPILE} is set. Without it, run: {command}"
    return obstacle


def _denial(modules: list[manifest.Sources]) -> str | None:
    """What keeps this user from reading these modules' entries, if anything does."""
    try:
        for sources in modules:
            cache.ModuleCache(cache.default_root(), sources).check_access()
    except BuildError as error:
        return str(error)
    return None


def _show_tuning(gpus: list[Device]) -> list[str]:
    """Returns its problems."""
    path = tuning_file.location()
    if not tuning_file.is_expected():
        _show("tuning", f"none at {path}, so the cost model plans every call")
        return []
    try:
        keys = list(tuning_file.read(path))
    except ValueError as error:
        _show("tuning", f"{path}, UNUSABLE")
        return [
            f"Calls get the default plans, because {error}.\n"
            "Restore the file, or make a new one with `flashinfer-like tune --fresh`. "
            "To do without it, delete it and unset FLASHINFER_LIKE_TUNING_FILE."
        ]
    cards = Counter(key.card for key in keys)
    entries = "; ".join(f"{count} for the {card}" for card, count in cards.items())
    _show("tuning", f"{path}, entries: {entries or 'none'}")
    tuned = [(key.card, key.arch, key.processors) for key in keys]
    for card in dict.fromkeys([*tuned, *((x.card, x.arch, x.processors) for x in gpus)]):
        counts = Counter(key.operation for key, its in zip(keys, tuned, strict=True) if its == card)
        listed = ", ".join(f"{count} {operation}" for operation, count in counts.items())
        _show("tuned", "{}, {}, {} SMs: ".format(*card) + (listed or "nothing"))
    return []


def _show_cache() -> list[str]:
    """Returns its problems."""
    root = cache.default_root()
    nearest = next(path for path in (root, *root.parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    access = "writable" if writable else "read-only, so each process compiles what it lacks"
    _show("cache", f"{root}, {access}")
    if os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        return ["The cache's file system forbids execution. FLASHINFER_LIKE_CACHE_DIR moves it."]
    return []
