"""What this machine can run, and the tvm-ffi that it has. Nothing here initialises CUDA."""

import ctypes
import functools
import importlib.metadata
import importlib.util
import platform
import re
from collections.abc import Collection
from pathlib import Path

from .errors import BuildError

# Best first. A few levels, not -march=native, let one cache serve a mixed fleet.
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_X86_LEVELS = {
    "AVX-512": (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    "AVX2": _AVX2,
}
# Tegra cards run no cubin but their own.
_TEGRA = ("sm_87", "sm_88", "sm_101", "sm_110")


def is_unlisted_card(arch: str, listed: Collection[str]) -> bool:
    """Whether this names a card from sm_80 to sm_129 that `listed` has under no name."""
    return bool(re.fullmatch(r"sm_(8|9|1[012])\d", arch)) and not {arch, f"{arch}a"} & set(listed)


def cubin_arch(arch: str) -> str:
    """What to compile for. Other cards run their major's first cubin, which older toolkits know."""
    own = arch in (*_TEGRA, "sm_86", "sm_89", "sm_121") or not arch[-1].isdigit()
    return arch if own else f"{arch[:-1]}0"


def instruction_sets() -> dict[str, tuple[str, ...]]:
    """The compiler flags of every level that a CPU of this machine's type may have, best first."""
    levels = _X86_LEVELS if platform.machine() == "x86_64" else {}
    flags = {name: tuple(f"-m{feature}" for feature in level) for name, level in levels.items()}
    return {**flags, "baseline": ()}


@functools.cache
def instruction_set_flags() -> tuple[str, ...]:
    """Compiler flags for the widest vectors of this CPU. Arm's baseline has its own already."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            features = next((line for line in lines if line.startswith("flags")), "").split()
    except OSError:
        return ()
    offered = {f"-m{feature}" for feature in features}
    return next(flags for flags in instruction_sets().values() if offered.issuperset(flags))


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the driver supports, or None with no driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) != 0 or version.value == 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def driver_runs(cuda_release: tuple[int, int]) -> bool:
    """Whether the driver loads that toolkit's cubins: it does within its own major release."""
    driver = driver_version()
    return driver is None or cuda_release[0] <= driver[0]


def ffi_version() -> str:
    try:
        return importlib.metadata.version("apache-tvm-ffi")
    except importlib.metadata.PackageNotFoundError:
        raise _no_ffi() from None


def ffi_include_dir() -> Path:
    """Found without importing tvm-ffi, which probes CUDA."""
    spec = importlib.util.find_spec("tvm_ffi")
    if spec is None or spec.origin is None:
        raise _no_ffi()
    return Path(spec.origin).absolute().parent / "include"


def _no_ffi() -> BuildError:
    return BuildError("tvm-ffi is not installed.", "Run: pip install apache-tvm-ffi")
