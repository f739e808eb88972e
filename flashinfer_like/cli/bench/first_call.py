"""The first-call mode: a fresh process's first prefill, with each compiler."""

import argparse
import tempfile
import time

import torch

from flashinfer_like import BuildError
from flashinfer_like.cli.bench import processes
from flashinfer_like.cli.bench.contenders import OURS, Failures
from flashinfer_like.cli.bench.options import choose_call_shapes, pass_over
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import synchronize

_INCLUDED = """\
Each time is one call in a process of its own, until the device has finished. It includes finding
the compilers, verifying the payload, compiling if the cache is empty, importing tvm-ffi and loading
the kernels. It leaves out importing torch and this package, starting CUDA and making the inputs."""


def _seconds(shape: Shape, device: torch.device) -> float:
    call = OURS["auto"].bind(Inputs([shape], device).arguments(shape))
    synchronize(device)
    start = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - start


def _cold_and_warm(choice: processes.Choice, shape: Shape, device: torch.device) -> list[float]:
    times = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            with choice.start(FLASHINFER_LIKE_CACHE_DIR=cache) as process:
                times.append(process.submit(_seconds, shape, device).result())
    return times


def resolve(options: argparse.Namespace) -> None:
    pass_over(options, "gates", "ours", "peers", "repeats")
    choose_call_shapes(options)


def run(options: argparse.Namespace, failures: Failures) -> bool:
    """Returns whether there was a compiler to measure."""
    device = options.device
    rows = [("first call, in seconds", "cold cache", "warm cache", "compiler")]
    for name in list(processes.COMPILERS)[: None if device.type == "cuda" else 1]:
        try:
            choice = processes.choose(name, device)
        except BuildError as error:
            print(f"{name} is left out: {error}")
            continue
        for shape in options.shapes:
            cold, warm = _cold_and_warm(choice, shape, device)
            rows.append((str(shape), f"{cold:.3f}", f"{warm:.3f}", choice.identity))
    print(f"{table(rows)}\n\n{_INCLUDED}")
    return len(rows) > 1
