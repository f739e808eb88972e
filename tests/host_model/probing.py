"""Builds and launches the kernels of probes/, on the model or on the GPU."""

import functools

import torch
import tvm_ffi

import host_model
from flashinfer_like.jit import loader, manifest

from .build import HERE, read_folder

ONE_TILE = ((64, 64, 1, 1, 1), (128, 8192, 8192, 8192))


def sources(name, arch=900):
    layer = ("common/", "host/", "ptx/", "generated/wgmma")
    files = {path: data for path, data in manifest.verify().files.items() if path.startswith(layer)}
    entry = f"probes/{name}.cu"
    for path, data in read_folder(HERE / "probes", "probes/").items():
        if path == entry or not path.endswith(".cu"):
            files[path] = data
    flags = ("-DBOUNDED_WAITS", f"-DPTX_ARCH={arch}")
    return manifest.Sources("probes", name, "sm_90a", files, "probes/launcher.cc", entry, (), flags)


@functools.cache
def _launcher(name, device, arch):
    if device == "cpu":
        return host_model.load(sources(name, arch))
    entry = loader.ensure_built(sources(name, arch))
    library = tvm_ffi.load_module(str(entry.library))
    library["attach"](entry.cubin)
    return lambda *arguments: library["run"](*arguments)


def as_bytes(*tensors):
    return torch.cat([tensor.contiguous().flatten().view(torch.uint8) for tensor in tensors])


def launch(
    source, device, kernel, given, words, *, blocks=1, threads=32, tensor_map=None, arch=900
):
    """The `words` int32 that the kernel writes over zeros.

    `tensor_map` is ("in" or "out", the base's byte offset there, extents, byte strides).
    """
    buffers = {
        "in": as_bytes(given).to(device),
        "out": torch.zeros(4 * words, dtype=torch.uint8, device=device),
    }
    over, offset, extents, strides = tensor_map or ("out", 0, *ONE_TILE)
    base = buffers[over].data_ptr() + offset
    run = _launcher(source, device, arch)
    run(kernel.encode(), blocks, threads, *buffers.values(), base, *extents, *strides)
    return buffers["out"].cpu().view(torch.int32)
