"""The gated RMS norm. One module has both passes."""

from flashinfer_like.dispatch.layer import NormArgs
from flashinfer_like.norm.signatures import MODULE
from specs._modules import HALVES, cpu_module, cuda_module

SPECS = {
    "norm_cpu": cpu_module("norm_cpu", "gated_norm", MODULE, "norm/cpu/launch.h", ("norm",)),
    "norm_cuda": cuda_module(
        "norm_cuda", "gated_norm", MODULE, "norm/portable", NormArgs, HALVES, stages=("norm",)
    ),
}
