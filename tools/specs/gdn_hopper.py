"""GDN prefill on Hopper: wgmma and TMA, head size 128."""

from generator.spec import DType, ModuleSpec, Scalar, TypeName
from specs.gdn_arguments import prefill_arguments

SPEC = ModuleSpec(
    name="gdn_prefill_hopper",
    namespace="gdn",
    arguments=(
        *prefill_arguments((DType.BFLOAT16, DType.FLOAT16)),
        # The plan: flashinfer_like.dispatch.gdn.hopper.LaunchArgs describes each.
        Scalar("rounds", int),
        Scalar("blocks", int),
        Scalar("team_heads", int),
        Scalar("split_values", bool),
        Scalar("segment_chunks", int),
        Scalar("even_segments", bool),
        Scalar("lead_chunks", int),
        Scalar("fix_up_rows", int),
        Scalar("shortest_part", int),
        Scalar("job_cost", int),
        Scalar("output_cost", int),
        Scalar("summary_cost", int),
    ),
    host="gdn/prefill/hopper/launch.h",
    device="gdn/prefill/hopper/kernels.cu",
    archs=("sm_90a",),
    variants={
        "bf16": {"Element": TypeName("ptx::Bf16"), "kDType": DType.BFLOAT16},
        "fp16": {"Element": TypeName("ptx::Fp16"), "kDType": DType.FLOAT16},
    },
    stages=("T precompute", "MN precompute", "state fix-up", "CP prefill"),
)
