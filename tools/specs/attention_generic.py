"""Attention on any CUDA card. Dtypes and head sizes are run-time values: there is one variant."""

from generator.spec import ModuleSpec
from specs.attention_arguments import CUDA_PLAN, attention_arguments
from specs.gdn_arguments import CUDA_ARCHS, FLOATS

SPEC = ModuleSpec(
    name="attention_generic",
    namespace="attention",
    arguments=(*attention_arguments(FLOATS), *CUDA_PLAN),
    host="attention/portable/launch.h",
    device="attention/portable/kernels.cu",
    archs=CUDA_ARCHS,
    stages=("schedule", "attention"),
)
