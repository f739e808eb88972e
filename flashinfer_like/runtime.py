"""The two places where a call meets the machine: what the device is, and the code for it."""

from collections.abc import Callable
from functools import cache

import torch

from flashinfer_like import jit, tuning_file
from flashinfer_like.dispatch import Device

_CPU = torch.device("cpu")


def describe(device: torch.device) -> Device:
    """Describe a device for planning. The CPU follows `torch.set_num_threads`."""
    if device == _CPU:
        return _describe_cpu(torch.get_num_threads())
    return _describe_accelerator(device)


def launcher(module: str, variant: str, arch: str) -> Callable[..., None]:
    """Return a payload module's entry point, verifying and compiling it on first use.

    Its attribute `bind` is the module's function of that name, for `Launch.bind`. A replacement
    that lacks one is called with every argument, every time.
    """
    library = jit.load(module, variant, arch)
    run: Callable[..., None] = library.run
    vars(run)["bind"] = library.bind
    return run


@cache
def _describe_cpu(threads: int) -> Device:
    return Device("cpu", threads)


@cache
def _describe_accelerator(device: torch.device) -> Device:
    if device.type != "cuda" or torch.version.hip:
        raise ValueError(f"the tensors are on {device}; they must be on the CPU or an NVIDIA GPU")
    card = torch.cuda.get_device_properties(device)
    suffix = "a" if (card.major, card.minor) in ((9, 0), (10, 0), (10, 3)) else ""
    arch = f"sm_{card.major}{card.minor}{suffix}"
    return Device(arch, card.multi_processor_count, card.name, tuning_file.load())
