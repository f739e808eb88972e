"""GDN-2 and KDA prefill by mma.sync and cp.async, for sm_80 and later."""

from generator.spec import DType, ModuleSpec, Scalar, TypeName
from specs.gdn_arguments import CUDA_ARCHS
from specs.kda_arguments import channel_arguments

_ELEMENTS = {"bf16": ("ptx::Bf16", DType.BFLOAT16), "fp16": ("ptx::Fp16", DType.FLOAT16)}
# flashinfer_like.dispatch.kda.LaunchArgs describes each.
_PLAN = ("blocks", "split_values", "preparers", "slots", "shortest_part", "job_cost", "output_cost")

SPEC = ModuleSpec(
    name="kda_prefill_cuda",
    namespace="kda",
    arguments=(
        *channel_arguments((DType.BFLOAT16, DType.FLOAT16)),
        *(Scalar(name, int) for name in _PLAN),
    ),
    host="kda/portable/launch.h",
    device="kda/portable/kernels.cu",
    archs=CUDA_ARCHS,
    variants={
        f"{name}_k{size}": {"Element": TypeName(element), "kDType": dtype, "kKeyDim": size}
        for name, (element, dtype) in _ELEMENTS.items()
        for size in (64, 128)
    },
)
