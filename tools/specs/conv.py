"""The causal convolution and its backward pass."""

from flashinfer_like.conv.signatures import BACKWARD, LONG
from flashinfer_like.dispatch.layer import ConvArgs
from specs._modules import HALVES, cpu_module, cuda_module

SPECS = {
    "conv_cpu": cpu_module("conv_cpu", "conv", LONG, "conv/cpu/launch.h", ("convolve",)),
    "conv_cuda": cuda_module(
        "conv_cuda", "conv", LONG, "conv/portable", ConvArgs, HALVES, stages=("convolve",)
    ),
    "conv_backward_cpu": cpu_module(
        "conv_backward_cpu", "conv::backward", BACKWARD, "conv/backward/cpu/launch.h", ("backward",)
    ),
    "conv_backward_cuda": cuda_module(
        "conv_backward_cuda", "conv::backward", BACKWARD, "conv/backward/portable", ConvArgs,
        HALVES, stages=("backward",),
    ),
}  # fmt: skip
