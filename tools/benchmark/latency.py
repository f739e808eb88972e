"""What a call costs the host: once warm, and the first time in a process."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from .contenders import OURS, Contender
from .inputs import Inputs
from .shapes import Shape
from .timing import OnError, WallTimer, reported, synchronize

# Few enough that a peer with a dozen launches per call does not fill the launch queue.
_CALLS_PER_BATCH = 40


def host_times(
    contenders: Sequence[Contender], shape: Shape, inputs: Inputs, repeats: int, on_error: OnError
) -> dict[str, float]:
    """Microseconds until a call returns, with no wait for the GPU."""
    calls = {}
    for contender in contenders:
        with reported(contender.name, on_error):
            calls[contender.name] = contender.bind(inputs.arguments(shape, fused=contender.fused))
    return WallTimer(inputs.device, repeats, _CALLS_PER_BATCH).measure(calls, on_error)


def _first_call(shape: Shape, device: torch.device, cache: str) -> float:
    os.environ["FLASHINFER_LIKE_CACHE_DIR"] = cache
    call = OURS["auto"].bind(Inputs([shape], device).arguments(shape))
    synchronize(device)
    start = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - start


def first_call_times(shape: Shape, device: torch.device) -> dict[str, float]:
    """Seconds for the first call of a fresh process that has imported us and made its inputs."""
    times = {}
    with tempfile.TemporaryDirectory() as cache:
        for name in ("cold cache", "warm cache"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                times[name] = process.submit(_first_call, shape, device, cache).result()
    return times
