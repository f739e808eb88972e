"""GDN prefill by mma.sync and cp.async: sm_80 and later, head sizes up to 256."""

from generator.spec import DType, ModuleSpec, Scalar, TypeName
from specs.gdn_arguments import CUDA_ARCHS, prefill_arguments

_ELEMENTS = {"bf16": ("ptx::Bf16", DType.BFLOAT16), "fp16": ("ptx::Fp16", DType.FLOAT16)}

SPEC = ModuleSpec(
    name="gdn_prefill_portable",
    namespace="gdn",
    arguments=(
        *prefill_arguments((DType.BFLOAT16, DType.FLOAT16)),
        # The plan: flashinfer_like.dispatch.gdn.portable.LaunchArgs describes each.
        Scalar("rounds", int),
        Scalar("blocks", int),
        Scalar("team_heads", int),
        Scalar("split_values", int),
        Scalar("segment_chunks", int),
        Scalar("even_segments", bool),
        Scalar("fix_up_crews", int),
        Scalar("shortest_part", int),
        Scalar("job_cost", int),
        Scalar("output_cost", int),
        Scalar("summary_cost", int),
        Scalar("shared_bytes", int),
        Scalar("overlap_launches", bool),
    ),
    host="gdn/prefill/portable/launch.h",
    device="gdn/prefill/portable/kernels.cu",
    archs=CUDA_ARCHS,
    variants={
        f"{name}_k{size}": {"Element": TypeName(element), "kDType": dtype, "kMostKeyDim": size}
        for name, (element, dtype) in _ELEMENTS.items()
        for size in (128, 256)
    },
    stages=("T precompute", "MN precompute", "state fix-up", "CP prefill"),
)
