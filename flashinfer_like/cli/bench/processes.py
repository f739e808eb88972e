"""Fresh processes that each build with one CUDA compiler."""

import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import torch

from flashinfer_like.cli import toolkits
from flashinfer_like.jit.settings import assign

COMPILERS = {"nvcc": toolkits.find_nvcc, "NVRTC": toolkits.find_nvrtc}
# The last would let another compiler's build be loaded.
_OVERRULED = ("FLASHINFER_LIKE_NVCC", "FLASHINFER_LIKE_NVRTC", "FLASHINFER_LIKE_NO_COMPILE")


@dataclass(frozen=True)
class Choice:
    """A compiler, and the settings that make the package use it."""

    identity: str
    settings: dict[str, str] = field(default_factory=dict)

    def start(self, **settings: str) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        process = ProcessPoolExecutor(1, context, _adopt, (self.settings | settings,))
        # The first task starts it. It inherits the mask, so Ctrl-C cannot interrupt its imports.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            process.submit(int)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process


def choose(name: str, device: torch.device) -> Choice:
    """One of COMPILERS. Raises BuildError if a GPU needs it and it is missing."""
    if device.type != "cuda":
        return Choice("the C++ compiler alone")
    found = COMPILERS[name]().device
    assert found is not None
    return Choice(found.identity, {f"FLASHINFER_LIKE_{name.upper()}": found.location})


def _adopt(settings: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    assign(**dict.fromkeys(_OVERRULED, "") | settings)
