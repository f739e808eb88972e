"""Attention on any CUDA card. Dtypes and head sizes are run-time values: there is one variant."""

from generator.spec import ModuleSpec
from specs.attention_arguments import CUDA_PLAN, attention_arguments
from specs.gdn_arguments import FLOATS

SPEC = ModuleSpec(
    name="attention_generic",
    namespace="attention",
    arguments=(*attention_arguments(FLOATS), *CUDA_PLAN),
    host="attention/generic/launch.h",
    device="attention/generic/kernels.cu",
    archs=("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_121"),
    stages=("schedule", "attention"),
)
