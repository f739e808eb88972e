"""Runs the unchanged CUDA sources on a model of the GPU. See docs/internals/host_model.md."""

import contextlib
import ctypes
import functools

import tvm_ffi

from flashinfer_like._core import runtime
from flashinfer_like.jit import manifest

from . import build, report
from .report import ModelError

__all__ = ["ModelError", "installed", "launcher", "load", "set_seed"]


def load(sources):
    """The `run` function of a CUDA module, built for the model. It takes CPU tensors."""
    path = build.build_module(sources)
    library = tvm_ffi.load_module(str(path))
    library["attach"](b"The model needs no cubin.")

    def explained(function):
        def call(*arguments):
            try:
                return function(*arguments)
            except RuntimeError as error:
                raise report.explain(str(error), path) or error from None

        return call

    run = explained(library["run"])
    if library.implements_function("bind"):
        run.bind = lambda *arguments: explained(library["bind"](*arguments))
        run.match = library["match"]
    return run


@functools.cache
def launcher(module, variant, arch):
    return load(manifest.verify().sources(module, variant, arch))


def set_seed(seed):
    """Fixes the schedules of the launches that follow, each of which gets a different one."""
    build.machine().host_model_seed(ctypes.c_uint64(seed))


@contextlib.contextmanager
def installed(sm_count=3, seed=0, arch="sm_90a"):
    """Inside, the library takes the CPU for a GPU with `sm_count` processors."""
    set_seed(seed)
    with runtime.steered(launcher, arch=arch, processors=sm_count):
        yield
