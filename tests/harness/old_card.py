"""Makes any GPU run what an sm_86 card would: its instructions, shared memory and plans."""

import dataclasses
import functools

import torch
import tvm_ffi

from flashinfer_like._core import runtime
from flashinfer_like.jit import loader, manifest


@functools.cache
def _launcher(module, variant, real_arch):
    sources = manifest.verify().sources(module, variant, real_arch)
    flags = (*sources.device_flags, "-DPTX_ARCH=860")
    entry = loader.ensure_built(dataclasses.replace(sources, device_flags=flags))
    library = tvm_ffi.load_module(str(entry.library))
    library["attach"](entry.cubin)
    return runtime.entry_point(library)


def installed():
    real_arch = runtime.describe(torch.device("cuda", 0)).arch
    return runtime.steered(lambda *name: _launcher(*name[:2], real_arch), arch="sm_86")
