"""Compiles verified sources in a private folder: a launcher library and, for CUDA, a cubin."""

import re
import shlex
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import machine, settings
from .errors import BuildError
from .manifest import Sources
from .toolchain import Compiler, Toolchain

_DISK_FULL = ("No space left on device", "Disk quota exceeded")
_KILLED = ("Killed signal", "died due to signal 9")  # How g++ and nvcc report a killed child.
_UNKNOWN_ARCH = ("Unsupported gpu architecture", "invalid value for --gpu-architecture")
_FREE_SPACE = "Free some space, or point TMPDIR at a writable folder that has some."
CUBIN_SEPARATOR = b"<the next kernel's cubin>"  # as in payload/host/launch.h


@dataclass(frozen=True)
class Binaries:
    library: bytes
    cubin: bytes | None
    log: str

    @property
    def serialised(self) -> bool:
        """Whether ptxas made each wgmma wait for the one before."""
        return bool(re.search(r"\(C75\d\d\).*serialized", self.log))


def host_flags(sources: Sources) -> list[str]:
    """The flags for the launcher, less the paths."""
    # Nothing links against tvm-ffi: its library is loaded globally before any launcher is, and so
    # a launcher holds no path. Hidden symbols keep the variants of one module apart.
    common = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
    vectors = sources.instruction_set
    if vectors is None:
        vectors = machine.instruction_set_flags() if sources.arch == "cpu" else ()
    return [*common, *vectors, *sources.host_flags, "-ldl"]


def device_flags(sources: Sources) -> list[str]:
    """The flags for the cubin, less the paths. The log gets each kernel's registers and spills."""
    if sources.device_entry is None:
        return []
    arch = machine.cubin_arch(sources.arch)
    target = f"arch={arch.replace('sm_', 'compute_')},code={arch}"
    return ["-std=c++17", "-O3", "-cubin", "-gencode", target, "-Xptxas=-v", *sources.device_flags]


def compile_module(sources: Sources, toolchain: Toolchain) -> Binaries:
    """Runs the host and device compilers side by side."""
    include = f"-I{machine.ffi_include_dir()}"
    steps = {"launcher.so": (toolchain.host, [sources.host_entry, include, *host_flags(sources)])}
    if sources.device_entry is not None and toolchain.device is not None:
        flags = [sources.device_entry, *device_flags(sources)]
        if (toolchain.cuda_release or (0, 0)) >= (13, 0):
            flags.append("-Xptxas=--split-compile=4")  # several kernels at once
        # A source that can leave out all of its kernels but one has them compiled side by side.
        parts = re.findall(rb"ONLY_KERNEL == (\d+)", sources.files[sources.device_entry])
        for index in range(len(parts) or 1):
            only = [f"-DONLY_KERNEL={index}"] if parts else []
            steps[f"device{index or ''}.cubin"] = (toolchain.device, [*flags, *only])
    try:
        with tempfile.TemporaryDirectory(prefix="flashinfer-like-") as name:
            folder = Path(name)
            sources.write_to(folder)
            with ThreadPoolExecutor() as pool:
                jobs = [
                    pool.submit(_run, tool, [*flags, "-I.", "-o", output], folder, sources.label)
                    for output, (tool, flags) in steps.items()
                ]
            log = "".join(job.result() for job in jobs)
            built = {output: _read_output(folder / output, log) for output in steps}
    except OSError as error:
        raise BuildError(f"Cannot build {sources.label}: {error}", _FREE_SPACE) from error
    library = built.pop("launcher.so")
    return Binaries(library, CUBIN_SEPARATOR.join(built.values()) or None, log)


def _run(tool: Compiler, arguments: list[str], folder: Path, label: str) -> str:
    command = [*tool.command, *arguments]
    # nvcc pastes paths into shell commands, so it is only shown relative ones. The C locale keeps
    # the messages in the language that _diagnose reads.
    result = subprocess.run(
        command,
        cwd=folder,
        env=settings.for_child(TMPDIR=".", LC_ALL="C"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    log = f"$ {shlex.join(command)}\n{result.stdout}"
    if result.returncode != 0:
        cause, remedy = _diagnose(result.returncode, result.stdout)
        raise BuildError(f"{tool.location} could not compile {label}: {cause}", remedy, log)
    return log


def _diagnose(status: int, output: str) -> tuple[str, str]:
    if any(text in output for text in _DISK_FULL):
        return "the disk is full.", _FREE_SPACE
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) or any(text in output for text in _KILLED):
        return (
            f"it was killed (exit status {status}), most often for lack of memory.",
            "Give the process more memory, then try again.",
        )
    if any(text in output for text in _UNKNOWN_ARCH):
        return (
            "this CUDA toolkit does not support the architecture.",
            "Point FLASHINFER_LIKE_NVCC at the nvcc of a toolkit that does.",
        )
    lines = output.splitlines()
    shown = [line for line in lines if "error" in line][:5] or lines[-5:]
    return (
        "\n  ".join([f"exit status {status}.", *shown]),
        "Read the log. CXX and FLASHINFER_LIKE_NVCC choose other compilers, and NVCC_CCBIN "
        "chooses the host compiler that nvcc uses.",
    )


def _read_output(path: Path, log: str) -> bytes:
    data = path.read_bytes() if path.exists() else b""
    if not data.startswith(b"\x7fELF"):
        raise BuildError(
            f"The compiler reported success but did not write a valid {path.name}.",
            "Check that CXX and FLASHINFER_LIKE_NVCC name real compilers.",
            log,
        )
    return data
