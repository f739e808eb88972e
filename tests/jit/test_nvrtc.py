"""Device code without nvcc. test_first_use.py runs the result on a GPU."""

import pytest

from flashinfer_like.jit import toolchain
from toy_project import CUDA, NO_NVCC

# Its cubin is an ELF signature, then the options that it was given.
FAKE_NVRTC = r"""
#include <stdlib.h>
#include <string.h>
static char cubin[999] = "\177ELF", log[] = "error: planted";
extern "C" {
int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = 8; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcCompileProgram(void*, int count, char** options) {
  while (count--) strcat(strcat(cubin, " "), *options++);
  return getenv("NVRTC_FAILS") ? 6 : 0;
}
int nvrtcGetCUBINSize(void*, size_t* size) { *size = strlen(cubin); return 0; }
int nvrtcGetCUBIN(void*, char* data) { memcpy(data, cubin, strlen(cubin)); return 0; }
int nvrtcGetProgramLogSize(void*, size_t* size) { *size = sizeof log; return 0; }
int nvrtcGetProgramLog(void*, char* data) { strcpy(data, log); return 0; }
const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_COMPILATION"; }
}
"""


def test_nvrtc_from_pip_takes_over_and_its_failure_is_named(cold):
    library = cold.library("site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", FAKE_NVRTC)
    cold.prepend("PYTHONPATH", cold.folder / "site")
    cold.env.pop("FLASHINFER_LIKE_NVRTC", None)
    output = cold.fail_to_load(CUDA, NO_NVCC + "os.environ['NVRTC_FAILS'] = '1'")
    assert f"{library} could not compile toy_cuda-small-sm_90a" in output
    assert "error: planted" in output
    cold.load(CUDA, NO_NVCC)
    (cubin,) = cold.cached("*.cubin")
    assert cubin.read_text().split()[1:] == [
        *("-default-device", "-std=c++17", "--gpu-architecture=sm_90a", "--ptxas-options=-v"),
        *("-DVARIANT_small", "-I."),
    ]


def test_chosen_file_that_is_no_library(cold):
    cold.env.pop("FLASHINFER_LIKE_NVCC", None)
    cold.env["FLASHINFER_LIKE_NVRTC"] = cold.script("libnvrtc.so", ":")
    output = cold.fail_to_load(CUDA)
    assert "No usable nvcc or NVRTC" in output
    assert f"{cold.folder}/libnvrtc.so: --version exits 1" in output
    assert "Traceback" not in output


def test_real_nvrtc_builds_a_cubin(cold):
    if not any(toolchain._nvrtc_candidates()):
        pytest.skip("needs NVRTC")
    cold.load(CUDA, NO_NVCC)
    assert "NVRTC release" in cold.cached("*.json")[0].read_text()
    assert b"toy_kernel" in cold.cached("*.cubin")[0].read_bytes()
