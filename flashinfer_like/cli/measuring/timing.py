"""Timers. Each takes named calls, interleaves them, and gives median microseconds by name."""

import contextlib
import platform
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import torch

Calls = Mapping[str, Callable[[], object]]
OnError = Callable[[str, Exception], None]

_FLUSH_BYTES = 256 << 20
# An H100 clears about five times as fast, and a copy takes 17% longer while it does.
_CLEARED_BYTES_PER_SECOND = 100e9


def chosen_device(name: str | None) -> torch.device:
    """For a command's --device. The default is the GPU, where there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda needs a GPU, and PyTorch finds none")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()} ({torch.get_num_threads()} threads)"


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def release_cached_memory() -> None:
    """Empties torch's cache, and waits while the driver clears that memory in the background."""
    before = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    time.sleep((before - torch.cuda.memory_reserved()) / _CLEARED_BYTES_PER_SECOND)


@contextlib.contextmanager
def reported(name: str, on_error: OnError | None) -> Iterator[None]:
    """Hands an exception to `on_error`, where there is one, instead of raising it."""
    try:
        yield
    except Exception as error:
        if on_error is None:
            raise
        on_error(name, error)


def _warmed(calls: Calls, on_error: OnError | None) -> Calls:
    working = {}
    for name, call in calls.items():
        with reported(name, on_error):
            call()
            working[name] = call
    return working


def round_orders(names: Iterable[str], rounds: int) -> list[list[str]]:
    """A new order for each round: a short call's time depends on which call came before it."""
    listed, generator = list(names), random.Random(0)
    return [generator.sample(listed, len(listed)) for _ in range(rounds)]


class GraphTimer:
    """Device time on the current GPU: each call is replayed as a CUDA graph, with L2 flushed."""

    def __init__(self, repeats: int = 15) -> None:
        self._repeats = repeats
        self._stream = torch.cuda.Stream()
        self._flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
        self._spare_limit = torch.cuda.mem_get_info()[1] // 4

    @contextlib.contextmanager
    def on_its_stream(self) -> Iterator[None]:
        """Makes current the stream on which calls are captured, once earlier work has ended."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()

    def measure(self, calls: Calls, on_error: OnError | None = None) -> dict[str, float]:
        """With `on_error`, a call that raises is reported to it and left out of the result."""
        with self.on_its_stream():
            graphs = {}
            # Warm every call first: a later one may replace a buffer that its library caches.
            for name, call in _warmed(calls, on_error).items():
                with reported(name, on_error):
                    graphs[name] = self._capture(call)
            for graph in graphs.values():
                graph.replay()
            rounds = [
                {name: self._replay(graphs[name]) for name in order}
                for order in round_orders(graphs, self._repeats)
            ]
        return {
            name: 1e3 * statistics.median(r[name][0].elapsed_time(r[name][1]) for r in rounds)
            for name in graphs
        }

    def _capture(self, call: Callable[[], object]) -> torch.cuda.CUDAGraph:
        torch.cuda.synchronize()
        # A capture cannot reclaim cached memory. torch.cuda.graph() therefore always empties the
        # cache, which takes longer than measuring most shapes.
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > self._spare_limit:
            release_cached_memory()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            call()
        finally:
            graph.capture_end()
        return graph

    def _replay(self, graph: torch.cuda.CUDAGraph) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Or a call's place in the round would decide whether its code is in the instruction cache.
        graph.replay()
        # The flush also keeps the GPU busy while the host queues what follows.
        self._flush.zero_()
        start.record(self._stream)
        graph.replay()
        end.record(self._stream)
        return start, end


class WallTimer:
    """Time until a call returns: all of a CPU call, and the host's share of a GPU call."""

    def __init__(self, device: torch.device, repeats: int = 15, batch: int = 1) -> None:
        self._device, self._repeats, self._batch = device, repeats, batch

    def on_its_stream(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def measure(self, calls: Calls, on_error: OnError | None = None) -> dict[str, float]:
        calls = _warmed(calls, on_error)
        rounds = [
            {name: self._seconds(call) for name, call in calls.items()}
            for _ in range(self._repeats)
        ]
        synchronize(self._device)
        return {name: 1e6 * statistics.median(r[name] for r in rounds) for name in calls}

    def _seconds(self, call: Callable[[], object]) -> float:
        # Starting from an empty launch queue, a batch never waits for the GPU.
        synchronize(self._device)
        start = time.perf_counter()
        for _ in range(self._batch):
            call()
        return (time.perf_counter() - start) / self._batch


Timer = GraphTimer | WallTimer


def timer_for(device: torch.device, repeats: int) -> Timer:
    """The timer that gives a kernel's time on this device."""
    return GraphTimer(repeats) if device.type == "cuda" else WallTimer(device, repeats)


def copies(size: int, device: torch.device) -> Calls:
    """Torch's copy of `size` bytes, and a kernel that reads and writes as many."""
    source = torch.ones(-(-size // 4), device=device)
    target = torch.empty_like(source)
    return {"copy": lambda: target.copy_(source), "neg": lambda: torch.neg(source, out=target)}


def copy_rate(timer: Timer, device: torch.device) -> float:
    """Bytes read and written per microsecond, by the faster way to make a large copy."""
    size = 1 << (30 if device.type == "cuda" else 24)
    return 2 * size / min(timer.measure(copies(size, device)).values())
