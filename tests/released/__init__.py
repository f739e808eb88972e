"""What the release 589274d offered and wrote. record.py made these files: never edit them."""

from pathlib import Path
from unittest import mock

from flashinfer_like.jit import cache, compiler, machine
from flashinfer_like.jit.manifest import Sources
from flashinfer_like.jit.toolchain import Compiler, Toolchain

FOLDER = Path(__file__).parent
LIBRARY, CUBIN = b"a stand-in for a launcher\n", b"a stand-in for a cubin\n"
COMPILERS = Toolchain(
    Compiler("g++", ("g++",), "(GCC) 12.2.0"),
    Compiler("nvcc", ("nvcc",), "nvcc release 12.0, V12.0.140"),
    (12, 0),
)


def module_cache(root):
    """The cache of a made-up module, with all else that goes into its key held still."""
    files = {"host.cc": b"host", "device.cu": b"device"}
    sources = Sources("sample", "bf16", "sm_90a", files, "host.cc", "device.cu", (), ())
    with (
        mock.patch.object(compiler, "host_flags", return_value=["-O2"]),
        mock.patch.object(compiler, "device_flags", return_value=["-O3"]),
        mock.patch.object(machine, "ffi_version", return_value="0.1.16"),
        mock.patch("platform.machine", return_value="x86_64"),
    ):
        return cache.ModuleCache(root, sources)
