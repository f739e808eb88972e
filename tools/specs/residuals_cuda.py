"""Attention residuals on any CUDA card: both phases and their backward passes, for one dtype."""

from generator.spec import DType, ModuleSpec, Scalar, TypeName
from specs.gdn_arguments import CUDA_ARCHS
from specs.residuals_arguments import residuals_arguments

# flashinfer_like.dispatch.residuals describes these.
_PLAN = ("team_warps", "teams", "stages", "keep_queries", "grid", "shared_bytes")

SPEC = ModuleSpec(
    name="residuals_cuda",
    namespace="residuals",
    arguments=(*residuals_arguments(dense_rows=True), *(Scalar(name, int) for name in _PLAN)),
    host="residuals/portable/launch.h",
    device="residuals/portable/kernels.cu",
    archs=CUDA_ARCHS,
    variants={
        "bf16": {"Element": TypeName("ptx::Bf16"), "kDType": DType.BFLOAT16},
        "fp16": {"Element": TypeName("ptx::Fp16"), "kDType": DType.FLOAT16},
        "fp32": {"Element": TypeName("float"), "kDType": DType.FLOAT32},
    },
    stages=("attend", "merge"),
)
