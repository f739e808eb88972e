"""Finds the compilers and tells them apart.

Each is asked for its version on every load. That takes milliseconds, and nothing cheaper is sound:
the file on the PATH may be a wrapper that stays the same while the toolkit behind it changes.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import machine
from .errors import BuildError

# The first toolkit that builds each architecture; older architectures take any of _OLDEST_CUDA.
_OLDEST_CUDA = (12, 0)
_FIRST_CUDA = {"sm_100": (12, 8), "sm_120": (12, 8), "sm_103": (12, 9), "sm_121": (12, 9)}
# nvcc reads these by itself, and they change what it builds.
_NVCC_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


@dataclass(frozen=True)
class Compiler:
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
    return Toolchain(host) if arch == "cpu" else Toolchain(host, *_find_nvcc(arch))


def find_host_compiler() -> Compiler:
    chosen = os.environ.get("CXX")
    reasons = []
    for name in [chosen] if chosen else ["g++", "c++", "clang++"]:
        # CXX may be a path with spaces in it, or a command such as "ccache g++".
        words = [name] if shutil.which(name) else shlex.split(name) or [name]
        try:
            command, banner = _ask_version(*words)
        except _UnusableError as reason:
            reasons.append(f"{name}: {reason}")
            continue
        # The first word is the name that it was called by; later lines may hold paths.
        identity = " ".join([*banner.partition("\n")[0].split()[1:], *words[1:]])
        return Compiler(command, identity)
    raise _not_found(
        "C++ compiler",
        reasons,
        "Install g++ or clang++ (on Debian or Ubuntu: apt install g++), or point CXX at one.",
    )


def _find_nvcc(arch: str) -> tuple[Compiler, tuple[int, int]]:
    oldest = _FIRST_CUDA.get(arch.rstrip("af"), _OLDEST_CUDA)
    reasons = []
    for name in _nvcc_candidates():
        try:
            return _examine_nvcc(name, arch, oldest)
        except _UnusableError as reason:
            reasons.append(f"{name}: {reason}")
    driver = machine.driver_version()
    limit = f", up to {driver[0]}.x (or update the driver)" if driver else ""
    raise _not_found(
        f"nvcc for {arch}",
        reasons,
        f"Install a CUDA toolkit of release {_dotted(oldest)} or later{limit}, and point CUDA_HOME "
        "or FLASHINFER_LIKE_NVCC at it. CUDA 13 can also come from pip: "
        "pip install 'cuda-toolkit[nvcc,cudart,crt,nvvm]==13.0.*'",
    )


def _nvcc_candidates() -> Iterator[str]:
    if chosen := os.environ.get("FLASHINFER_LIKE_NVCC"):
        yield chosen
        return
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield os.path.join(home, "bin", "nvcc")
    yield "nvcc"
    for folder in sys.path:
        yield from map(str, sorted(Path(folder).glob("nvidia/*/bin/nvcc"), reverse=True))
    yield "/usr/local/cuda/bin/nvcc"


def _examine_nvcc(
    name: str, arch: str, oldest: tuple[int, int]
) -> tuple[Compiler, tuple[int, int]]:
    command, banner = _ask_version(name)
    match = re.search(r"release (\d+)\.(\d+).*", banner, re.DOTALL)
    if match is None:
        raise _UnusableError("its --version names no CUDA release")
    release = int(match[1]), int(match[2])
    if release < oldest:
        raise _UnusableError(f"CUDA {_dotted(release)} is too old for {arch}")
    if not machine.driver_runs(release):
        raise _UnusableError(f"CUDA {_dotted(release)} is newer than the driver")
    settings = [f"{key}={os.environ[key]}" for key in _NVCC_SETTINGS if os.environ.get(key)]
    return Compiler(command, " ".join(["nvcc", *match[0].split(), *settings])), release


def _ask_version(name: str, *arguments: str) -> tuple[tuple[str, ...], str]:
    path = shutil.which(name)
    if path is None:
        raise _UnusableError("not found")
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


def _not_found(what: str, reasons: list[str], remedy: str) -> BuildError:
    listed = "".join(f"\n  {reason}" for reason in reasons)
    return BuildError(f"No usable {what} was found:{listed}", remedy)


def _dotted(release: tuple[int, int]) -> str:
    return f"{release[0]}.{release[1]}"
