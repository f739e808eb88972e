"""Attention on the CPU. Dtypes and head sizes are run-time values, so there is one variant."""

from generator.spec import ModuleSpec, Scalar
from specs.attention_arguments import attention_arguments
from specs.gdn_arguments import FLOATS

SPEC = ModuleSpec(
    name="attention_cpu",
    namespace="attention",
    arguments=(*attention_arguments(FLOATS), Scalar("threads", int)),
    host="attention/cpu/launch.h",
    host_flags=("-ffp-contract=fast", "-fno-math-errno"),
    stages=("attention",),
)
