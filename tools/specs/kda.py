"""GDN-2 and KDA prefill, and KDA's steps."""

from flashinfer_like.dispatch.decode import StepsArgs
from flashinfer_like.dispatch.kda import KEY_DIMS, LaunchArgs
from flashinfer_like.kda.signatures import PREFILL, STEPS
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
    "kda_steps_cpu": cpu_module(
        "kda_steps_cpu", "kda::steps", STEPS, "kda/steps/cpu/launch.h", ("steps",)
    ),
    "kda_steps": cuda_module(
        "kda_steps_cuda", "kda::steps", STEPS, "kda/steps", StepsArgs, HALVES, stages=("steps",)
    ),
}
