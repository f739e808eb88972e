"""The versions, the device and the compilers, as a bug report needs them."""

import platform

import torch

from flashinfer_like import __version__, tuning_file
from flashinfer_like.dispatch import Device
from flashinfer_like.jit import BuildError, machine, toolchain
from flashinfer_like.jit.pin import MANIFEST_SHA256


def collect(place: torch.device, device: Device) -> dict[str, str]:
    facts = {
        "package": f"{__version__}, payload {MANIFEST_SHA256[:12]}",
        "python": f"{platform.python_version()}, {platform.platform()}",
        "torch": f"{torch.__version__}, CUDA {torch.version.cuda or 'not included'}",
        "tvm-ffi": machine.ffi_version(),
    }
    if device.arch == "cpu":
        flags = machine.instruction_set_flags()
        level = next(name for name, each in machine.instruction_sets().items() if each == flags)
        facts["device"] = f"cpu, {level}, {device.processors} threads"
    else:
        driver = machine.driver_version()
        facts["device"] = f"{place}, {device.card}, {device.arch}, {device.processors} SMs"
        facts["driver"] = f"up to CUDA {driver[0]}.{driver[1]}" if driver else "none"
        facts["tuning"] = str(tuning_file.location()) if device.winners else "none"
    try:
        found = toolchain.find(device.arch)
    except BuildError:
        facts["compiler"] = "none, so only cached modules can run"
    else:
        compilers = filter(None, (found.device, found.host))
        facts["compiler"] = "\n".join(f"{each.location}, {each.identity}" for each in compilers)
    return facts
