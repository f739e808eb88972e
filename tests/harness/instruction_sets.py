"""A CPU module as the loader builds it, and with the narrower vectors of older processors."""

import dataclasses
import platform

import pytest

from flashinfer_like import jit
from flashinfer_like.jit import loader, manifest

INSTRUCTION_SETS = ("native", "-mno-avx512f", "-mno-avx")


def load(module, instruction_set):
    if instruction_set == "native":
        return jit.load(*module)
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 processor")
    import tvm_ffi

    sources = manifest.verify().sources(*module)
    sources = dataclasses.replace(sources, host_flags=(*sources.host_flags, instruction_set))
    return tvm_ffi.load_module(str(loader.ensure_built(sources).library))
