"""The process that compiles and runs the cases, and says what it is about to do."""

import argparse
import contextlib
import ctypes
import signal
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import Connection

import torch

from flashinfer_like._core import runtime
from flashinfer_like.cli import selection
from flashinfer_like.cli.selftest import cases, facts, trial
from flashinfer_like.cli.selftest.messages import (
    Agenda,
    Message,
    Note,
    Outcome,
    Phase,
    Refusal,
    Request,
)
from flashinfer_like.cli.selftest.problems import Draw
from flashinfer_like.dispatch import Device
from flashinfer_like.jit import BuildError, loader, manifest

_PR_SET_PDEATHSIG = 1
_REFERENCE_THREADS = 8  # More only slow its many small steps.
_Target = tuple[str, str, str]


def main() -> None:
    """The first argument is the descriptor of the pipe to the watching process."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A hung kernel must not outlive a watcher that was killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with Connection(int(sys.argv[1])) as pipe, contextlib.suppress(BrokenPipeError):
        serve(pipe.recv(), pipe.send)


def serve(request: Request, send: Callable[[Message], None]) -> None:
    try:
        place, device = _find_device(request.device)
        selection.require_kernels(request.selection, manifest.verify(), [device.arch])
    except argparse.ArgumentTypeError as error:
        send(Refusal(str(error)))
        return
    chosen = cases.select(request.selection, device)
    names = [(case.family, dtype, case.name) for case, dtype in chosen]
    send(Agenda(str(place), facts.collect(place, device), names))
    worker = _Worker(place, device, send)
    if request.first == 0:
        worker.compile_all(request)
    for case, dtype in chosen[request.first :]:
        send(worker.attempt(case, dtype))
        if place.type == "cuda":
            try:
                torch.cuda.synchronize(place)
            except RuntimeError:  # The fault has ruined the context. A new worker takes over.
                return


def _find_device(name: str | None) -> tuple[torch.device, Device]:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() and not torch.version.hip else 0
    known = ["cpu", *["cuda"] * bool(gpus), *(f"cuda:{index}" for index in range(gpus))]
    name = ("cuda" if gpus else "cpu") if name is None else name
    if name not in known:
        raise argparse.ArgumentTypeError(f"--device is {name!r}; torch sees {', '.join(known)}")
    place = torch.device("cuda:0" if name == "cuda" else name)
    if place.type == "cuda":
        torch.cuda.set_device(place)
        torch.set_num_threads(min(torch.get_num_threads(), _REFERENCE_THREADS))
    device = runtime.describe(place)
    try:
        if device.arch != "cpu":
            device.planned_arch()
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"the {device.card} has no kernels: {error}") from None
    return place, device


class _Worker:
    def __init__(
        self, place: torch.device, device: Device, send: Callable[[Message], None]
    ) -> None:
        self._place, self._device, self._send = place, device, send
        self._load = runtime.launcher
        self._unbuilt: dict[_Target, BuildError] = {}
        self._modules: tuple[str, ...] = ()  # of the case in progress

    def compile_all(self, request: Request) -> None:
        """Compile and load, side by side, the modules that the cache lacks."""
        payload = manifest.verify()
        targets = request.selection.targets(payload, self._device.arch)
        cold = [target for target in targets if not loader.find_built(payload.sources(*target))]
        if not cold:
            return
        self._send(Phase("compile"))
        self._send(Note(f"Compiling {len(cold)} modules, {request.jobs} at a time."))
        with ThreadPoolExecutor(request.jobs) as pool:
            jobs = {pool.submit(self._load, *target): target for target in cold}
            for done, job in enumerate(as_completed(jobs), 1):
                try:
                    job.result()
                except BuildError as error:
                    self._unbuilt[jobs[job]] = error
                outcome = "FAILED" if jobs[job] in self._unbuilt else "built"
                self._send(Note(f"[{done}/{len(cold)}] {'-'.join(jobs[job])}: {outcome}"))

    def attempt(self, case: cases.Case, dtype: str) -> Outcome:
        self._modules = ()
        try:
            self._send(Phase("reference", ()))
            problem = case.pose(Draw(f"{case.family} {case.name}", dtype, self._device))
            posed = trial.Trial(problem, case.backward)
            self._send(Phase("kernels", ()))
            with runtime.steered(self._launcher, **case.steering(self._device)):
                calls = posed.run(self._place)
            self._send(Phase("reference", self._modules))
            faults, share = posed.judge(calls)
        except BuildError as error:
            return Outcome([str(error)], self._modules)
        except Exception as error:
            frames = traceback.format_tb(error.__traceback__, limit=-2)
            text = "".join([f"{type(error).__name__}: {str(error).strip()}\n", *frames])
            return Outcome([text.strip()], self._modules)
        return Outcome(faults, self._modules, share)

    def _launcher(self, module: str, variant: str, arch: str) -> runtime.Launcher:
        """Names the module before it can hang, and stops the clock while it may compile."""
        self._modules = tuple(dict.fromkeys((*self._modules, f"{module}, variant {variant}")))
        if (module, variant, arch) in self._unbuilt:
            raise self._unbuilt[module, variant, arch]
        self._send(Phase("compile", self._modules))
        launcher = self._load(module, variant, arch)
        self._send(Phase("kernels", self._modules))
        return launcher
