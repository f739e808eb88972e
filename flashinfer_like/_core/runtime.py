"""The two places where a call meets the machine: what the device is, and the code for it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import torch

from flashinfer_like import jit, tuning_file
from flashinfer_like.dispatch import Device

Launcher = Callable[..., None]
_fields: dict[str, Any] = {}
_memos: list[Any] = []


def describe(device: torch.device) -> Device:
    """Describe a device for planning: the CPU's threads, or the current stream's SMs."""
    if device.type == "cpu":
        return Device("cpu", torch.get_num_threads())._replace(**_fields)
    if device.type != "cuda" or torch.version.hip:
        raise ValueError(f"the tensors are on {device}; they must be on the CPU or an NVIDIA GPU")
    card = torch.cuda.get_device_properties(device)
    sms = _stream_processors(device) or card.multi_processor_count
    described = Device(arch_of(card.major, card.minor), sms, card.name, tuning_file.load())
    return described._replace(**_fields)


def arch_of(major: int, minor: int) -> str:
    """The architecture that a compute capability is compiled for."""
    return f"sm_{major}{minor}" + "a" * ((major, minor) in ((9, 0), (10, 0), (10, 3)))


def _stream_processors(device: torch.device) -> int:
    """A green context has only some of a card's SMs. 0 if the driver cannot tell."""
    try:
        driver = ctypes.cdll["libcuda.so.1"]  # It is opened once.
        get_resource = driver.cuCtxGetDevResource
    except (OSError, AttributeError):
        return 0
    context, resource = ctypes.c_void_p(), (ctypes.c_uint32 * 64)()
    with torch.cuda.device(device):
        if stream := torch._C._cuda_getCurrentRawStream(torch.cuda.current_device()):
            driver.cuStreamGetCtx(ctypes.c_void_p(stream), ctypes.byref(context))
        else:  # Autograd's thread may have no context yet, and then no default stream either.
            driver.cuCtxGetCurrent(ctypes.byref(context))
        if context:
            get_resource(context, resource, 1)  # CU_DEV_RESOURCE_TYPE_SM
    return int(resource[24])  # CUdevResource.sm.smCount


def entry_point(library: Any) -> Launcher:
    """A module's `run`, with its `bind` and `match` as attributes: see payload/host/binding.h."""
    run: Launcher = library.run
    vars(run).update(bind=library.bind, match=library.match, library=library)
    return run


@cache
def _load(module: str, variant: str, arch: str) -> Launcher:
    return entry_point(jit.load(module, variant, arch))


launcher: Callable[[str, str, str], Launcher] = _load
"""Returns a payload module's entry point, verifying and compiling it on first use."""


@contextmanager
def steered(
    launcher: Callable[[str, str, str], Launcher] | None = None, **device_fields: Any
) -> Iterator[None]:
    """For tools and tests: inside, all threads use this launcher and these fields of `Device`.

    An entry point that lacks `bind` is called with every argument, every time.
    """
    before = {"launcher": globals()["launcher"], "_fields": _fields}
    globals().update(launcher=launcher or before["launcher"], _fields=_fields | device_fields)
    forget()
    try:
        yield
    finally:
        globals().update(before)
        forget()


def memo(most: int) -> Callable[..., list[Any]]:
    """Gives a list for each key, and keeps the `most` latest. 8 and 8.0 are different keys."""
    _memos.append(lists := lru_cache(most, typed=True)(lambda *key: []))
    return lists


def forget() -> None:
    """Drop every binding and plan, so that the next call is checked and planned in Python."""
    for lists in _memos:
        lists.cache_clear()
