"""Finds the compilers and tells them apart.

Each is asked for its version on every load. That takes milliseconds, and nothing cheaper is sound:
the file on the PATH may be a wrapper that stays the same while the toolkit behind it changes.
"""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import machine, settings
from .errors import BuildError

# The first toolkit that builds each architecture; older architectures take any of _OLDEST_CUDA.
_OLDEST_CUDA = (12, 0)
_FIRST_CUDA = {
    "sm_89": (12, 1),  # 12.0 knows it, but not its fp8 conversions.
    **dict.fromkeys(("sm_100", "sm_101", "sm_120"), (12, 8)),
    **dict.fromkeys(("sm_103", "sm_121"), (12, 9)),
    **dict.fromkeys(("sm_88", "sm_110"), (13, 0)),
}
# nvcc reads these by itself, and they change what it builds.
_NVCC_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_NVRTC_PROGRAM = str(Path(__file__).absolute().with_name("nvrtc.py"))


@dataclass(frozen=True)
class Compiler:
    location: str  # The file that a message should name.
    command: tuple[str, ...]
    identity: str  # Holds no path, so that a cache can move between machines.


@dataclass(frozen=True)
class Toolchain:
    host: Compiler
    device: Compiler | None = None
    cuda_release: tuple[int, int] | None = None


class _UnusableError(Exception):
    """Why one candidate compiler is passed over."""


def find(arch: str) -> Toolchain:
    """The compilers for `arch`, or a BuildError that says why each candidate will not do."""
    host = find_host_compiler()
    return Toolchain(host) if arch == "cpu" else Toolchain(host, *find_device_compiler(arch))


def find_host_compiler() -> Compiler:
    chosen = settings.text("CXX")
    reasons = []
    for name in [chosen] if chosen else ["g++", "c++", "clang++"]:
        words = _split_command(name)
        try:
            command, banner = _ask_version(*words)
        except _UnusableError as reason:
            reasons.append(f"{name}: {reason}")
            continue
        # The first word is the name that it was called by; later lines may hold paths.
        identity = " ".join([*banner.partition("\n")[0].split()[1:], *words[1:]])
        return Compiler(command[0], command, identity)
    raise _not_found(
        "C++ compiler",
        reasons,
        "Install g++ or clang++ (on Debian or Ubuntu: apt install g++), or point CXX at one.",
    )


def find_device_compiler(arch: str) -> tuple[Compiler, tuple[int, int]]:
    """The first usable nvcc, else the first usable NVRTC, and its CUDA release."""
    oldest = _FIRST_CUDA.get(machine.cubin_arch(arch).rstrip("af"), _OLDEST_CUDA)
    reasons = []
    for examine, name in _device_candidates():
        try:
            compiler = examine(name)
            return compiler, _suitable_release(compiler, arch, oldest)
        except _UnusableError as reason:
            reasons.append(f"{name}: {reason}")
    driver = machine.driver_version()
    limit = f", up to {driver[0]}.x (or update the driver)" if driver else ""
    raise _not_found(
        f"nvcc or NVRTC for {arch}",
        reasons,
        f"Install a CUDA toolkit of release {_dotted(oldest)} or later{limit}, and point CUDA_HOME "
        "or FLASHINFER_LIKE_NVCC at it. NVRTC alone will do, and torch's CUDA wheels bring it: "
        "pip install nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12).",
    )


def _split_command(cxx: str) -> list[str]:
    """CXX may be a path with spaces in it, or a command such as "ccache g++"."""
    try:
        return [cxx] if shutil.which(cxx) else shlex.split(cxx) or [cxx]
    except ValueError as error:
        raise BuildError(
            f"CXX is {cxx!r}, which is neither a program nor a command line: {error}.",
            "Correct its quotes and backslashes, or unset it.",
        ) from None


def _device_candidates() -> Iterator[tuple[Callable[[str], Compiler], str]]:
    if chosen := settings.text("FLASHINFER_LIKE_NVCC"):
        yield _examine_nvcc, chosen
    elif chosen := settings.text("FLASHINFER_LIKE_NVRTC"):
        yield _examine_nvrtc, chosen
    else:
        yield from ((_examine_nvcc, name) for name in _nvcc_candidates())
        yield from ((_examine_nvrtc, name) for name in _nvrtc_candidates())


def _nvcc_candidates() -> Iterator[str]:
    yield from (os.path.join(home, "bin", "nvcc") for home in _cuda_homes())
    yield "nvcc"
    yield from _matches(sys.path, "nvidia/*/bin/nvcc")
    yield "/usr/local/cuda/bin/nvcc"


def _nvrtc_candidates() -> Iterator[str]:
    """The NVRTC libraries of pip, of toolkits and of conda, in that order."""
    name = "libnvrtc.so.[0-9][0-9]"
    yield from _matches(sys.path, f"nvidia/*/lib/{name}")
    yield from _matches([*_cuda_homes(), "/usr/local/cuda", sys.prefix], f"lib*/{name}")


def _cuda_homes() -> list[str]:
    return [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := settings.text(name))]


def _matches(folders: list[str], pattern: str) -> Iterator[str]:
    for folder in folders:  # Path.glob would raise at a folder that this user may not enter.
        yield from sorted(glob.glob(os.path.join(glob.escape(str(folder)), pattern)), reverse=True)


def _examine_nvcc(name: str) -> Compiler:
    command, banner = _ask_version(name)
    flags = [f"{key}={value}" for key in _NVCC_SETTINGS if (value := settings.text(key))]
    version = "".join(banner.partition("release ")[1:]).split()
    return Compiler(command[0], command, " ".join(["nvcc", *version, *flags]))


def _examine_nvrtc(name: str) -> Compiler:
    library = os.path.abspath(name)
    command, banner = _ask_version(sys.executable, "-S", _NVRTC_PROGRAM, library)
    return Compiler(library, command, banner.strip())


def _suitable_release(compiler: Compiler, arch: str, oldest: tuple[int, int]) -> tuple[int, int]:
    match = re.search(r"release (\d+)\.(\d+)", compiler.identity)
    if match is None:
        raise _UnusableError("its --version names no CUDA release")
    release = int(match[1]), int(match[2])
    if release < oldest:
        raise _UnusableError(f"CUDA {_dotted(release)} is too old for {arch}")
    if arch == "sm_101" and release >= (13, 0):
        raise _UnusableError("from CUDA 13 on, this card is sm_110")
    if not machine.driver_runs(release):
        raise _UnusableError(f"CUDA {_dotted(release)} is newer than the driver")
    return release


def _ask_version(name: str, *arguments: str) -> tuple[tuple[str, ...], str]:
    path = shutil.which(name)
    if path is None:
        raise _UnusableError(_why_absent(name))
    command = (os.path.abspath(path), *arguments)  # Builds run in another folder.
    try:
        result = subprocess.run(
            [*command, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _UnusableError(f"does not run ({error})") from error
    if result.returncode != 0:
        raise _UnusableError(f"--version exits {result.returncode} ({result.stderr.strip()})")
    return command, result.stdout


def _why_absent(name: str) -> str:
    """Tells a program that is not there from one that this user may not run."""
    for folder in [""] if os.sep in name else filter(None, settings.text("PATH").split(":")):
        candidate = os.path.join(folder, name)
        try:
            os.stat(candidate)
        except OSError as error:
            # A closed folder on the PATH says nothing about this program.
            if folder or not isinstance(error, PermissionError):
                continue
        cause = "Is a directory" if os.path.isdir(candidate) else "Permission denied"
        return f"cannot run {candidate}: {cause}"
    return "not found"


def _not_found(what: str, reasons: list[str], remedy: str) -> BuildError:
    listed = "".join(f"\n  {reason}" for reason in reasons)
    return BuildError(f"No usable {what} was found:{listed}", remedy)


def _dotted(release: tuple[int, int]) -> str:
    return f"{release[0]}.{release[1]}"
