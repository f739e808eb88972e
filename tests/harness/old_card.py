"""Makes any GPU run what an sm_86 card would: its instructions, shared memory and plans."""

import dataclasses
import functools
from unittest import mock

import torch
import tvm_ffi

from flashinfer_like import runtime
from flashinfer_like.jit import loader, manifest


@functools.cache
def _launcher(module, variant, real_arch):
    sources = manifest.verify().sources(module, variant, real_arch)
    flags = (*sources.device_flags, "-DPTX_ARCH=860")
    entry = loader.ensure_built(dataclasses.replace(sources, device_flags=flags))
    library = tvm_ffi.load_module(str(entry.library))
    library["attach"](entry.cubin)
    run = library["run"]
    vars(run).update(bind=library["bind"], library=library)
    return run


def installed():
    describe = runtime.describe
    real_arch = describe(torch.device("cuda", 0)).arch
    return mock.patch.multiple(
        runtime,
        describe=lambda on: describe(on)._replace(arch="sm_86"),
        launcher=lambda *name: _launcher(*name[:2], real_arch),
    )
