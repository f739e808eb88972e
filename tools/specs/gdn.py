"""GDN prefill, its backward pass, decode and steps of several tokens."""

from flashinfer_like.dispatch import backward as any_backward
from flashinfer_like.dispatch import decode
from flashinfer_like.dispatch.gdn import backward, hopper, portable
from flashinfer_like.gdn.signatures import BACKWARD, DECODE, PREFILL, STEPS
from specs._modules import HALVES, cpu_module, cuda_module

_STAGES = ("T precompute", "MN precompute", "state fix-up", "CP prefill")
_BY_KEY_SIZE = {
    f"{name}_k{size}": element | {"kMostKeyDim": size}
    for name, element in HALVES.items()
    for size in (128, 256)
}

SPECS = {
    "gdn_cpu": cpu_module(
        "gdn_prefill_cpu", "gdn", PREFILL, "gdn/prefill/cpu/launch.h", ("prefill",)
    ),
    # wgmma and TMA, for head size 128.
    "gdn_hopper": cuda_module(
        "gdn_prefill_hopper", "gdn", PREFILL, "gdn/prefill/hopper", hopper.LaunchArgs, HALVES,
        archs=("sm_90a",), stages=_STAGES,
    ),
    # mma.sync and cp.async, for head sizes up to 256.
    "gdn_portable": cuda_module(
        "gdn_prefill_portable", "gdn", PREFILL, "gdn/prefill/portable", portable.LaunchArgs,
        _BY_KEY_SIZE, stages=_STAGES,
    ),
    "gdn_backward_cpu": cpu_module(
        "gdn_backward_cpu", "gdn::backward", BACKWARD, "gdn/backward/cpu/launch.h", ("backward",)
    ),
    "gdn_backward_hopper": cuda_module(
        "gdn_backward_hopper", "gdn::backward", BACKWARD, "gdn/backward/hopper",
        backward.LaunchArgs, HALVES, archs=("sm_90a",), stages=("backward",),
    ),
    "gdn_backward_portable": cuda_module(
        "gdn_backward_portable", "gdn::backward", BACKWARD, "gdn/backward/portable",
        any_backward.LaunchArgs, _BY_KEY_SIZE, stages=("backward",),
    ),
    "gdn_decode_cpu": cpu_module(
        "gdn_decode_cpu", "gdn::decode_step", DECODE, "gdn/decode/cpu/launch.h", ("decode",)
    ),
    "gdn_decode": cuda_module(
        "gdn_decode_cuda", "gdn::decode_step", DECODE, "gdn/decode", decode.LaunchArgs, HALVES,
        stages=("decode",),
    ),
    "gdn_steps_cpu": cpu_module(
        "gdn_steps_cpu", "gdn::steps", STEPS, "gdn/steps/cpu/launch.h", ("steps",)
    ),
    "gdn_steps": cuda_module(
        "gdn_steps_cuda", "gdn::steps", STEPS, "gdn/steps", decode.StepsArgs, HALVES,
        stages=("steps",),
    ),
}  # fmt: skip
