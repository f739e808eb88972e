"""GDN-2 and KDA prefill, its backward pass, and KDA's steps."""

from flashinfer_like.dispatch import backward
from flashinfer_like.dispatch.decode import StepsArgs
from flashinfer_like.dispatch.kda import KEY_DIMS, LaunchArgs
from flashinfer_like.kda.signatures import BACKWARD, PREFILL, STEPS
from specs._modules import HALVES, cpu_module, cuda_module

_VARIANTS = {
    f"{name}_k{size}": element | {"kKeyDim": size}
    for name, element in HALVES.items()
    for size in KEY_DIMS
}

SPECS = {
    "kda_cpu": cpu_module("kda_prefill_cpu", "kda", PREFILL, "kda/cpu/launch.h"),
    "kda_cuda": cuda_module(
        "kda_prefill_cuda", "kda", PREFILL, "kda/prefill", LaunchArgs, _VARIANTS
    ),
    "kda_backward_cpu": cpu_module(
        "kda_backward_cpu", "kda::backward", BACKWARD, "kda/backward/cpu/launch.h", ("backward",)
    ),
    "kda_backward_cuda": cuda_module(
        "kda_backward_cuda", "kda::backward", BACKWARD, "kda/backward/cuda", backward.LaunchArgs,
        _VARIANTS, stages=("backward",),
    ),
    "kda_steps_cpu": cpu_module(
        "kda_steps_cpu", "kda::steps", STEPS, "kda/steps/cpu/launch.h", ("steps",)
    ),
    "kda_steps": cuda_module(
        "kda_steps_cuda", "kda::steps", STEPS, "kda/steps", StepsArgs, HALVES, stages=("steps",)
    ),
}  # fmt: skip
