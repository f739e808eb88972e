"""Finds each CUDA compiler by itself, where the package would take only the first."""

import contextlib

from flashinfer_like.jit import BuildError, settings, toolchain

_REMEDY = "pip install 'cuda-toolkit[nvcc,cudart,crt,nvvm,nvrtc]==13.0.*' brings nvcc and NVRTC."


def find_nvcc() -> toolchain.Toolchain:
    chosen = settings.text("FLASHINFER_LIKE_NVCC")
    for name in [chosen] if chosen else toolchain._nvcc_candidates():
        with contextlib.suppress(toolchain._UnusableError):
            return _with_host(toolchain._examine_nvcc(name))
    raise BuildError("No usable nvcc was found.", _REMEDY)


def find_nvrtc(release: tuple[int, int] | None = None) -> toolchain.Toolchain:
    """The one that a call would use if there were no nvcc, or else the first of this release."""
    chosen = settings.text("FLASHINFER_LIKE_NVRTC")
    for name in filter(None, [chosen, *toolchain._nvrtc_candidates()]):
        with contextlib.suppress(toolchain._UnusableError):
            found = _with_host(toolchain._examine_nvrtc(name))
            if release in (None, found.cuda_release):
                return found
    wanted = "NVRTC {}.{}".format(*release) if release else "NVRTC"
    raise BuildError(f"No usable {wanted} was found.", _REMEDY)


def _with_host(device: toolchain.Compiler) -> toolchain.Toolchain:
    release = toolchain._suitable_release(device, "", (0, 0))
    return toolchain.Toolchain(toolchain.find_host_compiler(), device, release)
