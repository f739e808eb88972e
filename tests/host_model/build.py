"""Builds a CUDA module for the host: the model's headers stand in for ptx/ and the driver."""

import ctypes
import dataclasses
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

from flashinfer_like.jit import loader, manifest

from .precompiled import standard_headers

HERE = Path(__file__).parent

_MACHINE_FLAGS = (
    "-O3",
    "-fopenmp-simd",
    "-fvisibility=default",
    "-fno-semantic-interposition",
    "-fcf-protection=none",  # Some distributions turn it on, which rules out the quick fibers.
)
_KERNEL_FLAGS = (
    "-DFFI_DEVICE=kDLCPU",
    "-Og",  # It builds in a third of the time, and a run is nearly all in the machine.
    "-fsanitize=bounds-strict,alignment",
    "-fsanitize-undefined-trap-on-error",
    "-fstack-reuse=none",  # An array that a wgmma still reads may already be out of scope.
    "-g1",  # This and the next are for the source lines in reports.
    "-fno-optimize-sibling-calls",
)
_COMMON_FLAGS = ("-fno-strict-aliasing", "-Wno-psabi")
_KERNEL = re.compile(r"^KERNEL\((.*)\)\s+(\w+)\(", re.MULTILINE)
_STARTS_A_PRODUCT = re.compile(rb"\bstart_ab|\b(wg)?mma<")
_NAMESPACE = re.compile(r"^namespace ([\w:]+) \{", re.MULTILINE)


def read_folder(folder, prefix=""):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _machine_sources():
    """The scheduler and the instructions, which serve every module."""
    files = read_folder(HERE / "machine", "machine/")
    unity = "".join(f'#include "{name}"\n' for name in files if name.endswith(".cc"))
    files |= read_folder(HERE / "shadow" / "ptx", "ptx/")
    files |= {
        name: manifest.verify().files[name] for name in ("common/tensor.h", "common/tensor_map.h")
    }
    files["machine.cc"] = unity.encode()
    flags = (*_MACHINE_FLAGS, *_COMMON_FLAGS)
    return manifest.Sources("host_model", "machine", "cpu", files, "machine.cc", None, flags, ())


def _kernel_table(sources):
    """A translation unit of the device code, and the table in which the driver finds kernels."""
    lines = [f'#include "{sources.device_entry}"', '#include "machine/launch.h"']
    rows = []
    for text in map(bytes.decode, sources.files.values()):
        for bounds, name in _KERNEL.findall(text):
            for space in _NAMESPACE.findall(text):
                outward = accumulate(space.split("::"), "{}::{}".format)
                lines += [f"using namespace {each};" for each in outward]
            rows.append(f'{{"{name}", {bounds}, model::run_kernel<{name}>}},')
    lines += ["static model::Kernel table[] = {", *rows, "{}};"]
    return "\n".join([*lines, "model::Kernel* const model::kernels = table;\n"]).encode()


def _with_products_inlined(text):
    """A function may return while a wgmma still reads its arrays, so it can have no frame. With
    mma.sync, fewer frames are just quicker. To inline every file would double a build's time."""
    if not _STARTS_A_PRODUCT.search(text):
        return text
    return re.sub(rb"\bDEVICE\b", b"__attribute__((always_inline)) DEVICE", text)


def _module_sources(sources):
    flags = (*_KERNEL_FLAGS, *_COMMON_FLAGS)
    launcher = f'#include "{standard_headers(flags)}"\n#include "{sources.host_entry}"\n'
    files = {
        **{name: _with_products_inlined(text) for name, text in sources.files.items()},
        **read_folder(HERE / "shadow"),
        "machine/launch.h": (HERE / "machine" / "launch.h").read_bytes(),
        "kernels.cc": _kernel_table(sources),
        "launcher.cc": launcher.encode(),
    }
    defines = [flag for flag in sources.device_flags if flag.startswith("-D")]
    if sources.arch in ("sm_80", "sm_86"):
        defines.append("-DPTX_ARCH=800")
    return dataclasses.replace(
        sources,
        module=f"host_model_{sources.module}",
        arch="cpu",
        files=files,
        host_entry="launcher.cc",
        device_entry=None,
        host_flags=("kernels.cc", *sources.host_flags, *defines, *flags),
    )


@functools.cache
def machine():
    """The machine's library, loaded so that modules find its symbols."""
    path = loader.ensure_built(_machine_sources()).library
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def build_module(sources):
    """The path of a tvm-ffi library that runs `sources` on the machine. Cached like any module."""
    with ThreadPoolExecutor() as pool:
        entry = pool.submit(loader.ensure_built, _module_sources(sources))
        machine()
    return entry.result().library
