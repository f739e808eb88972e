"""Attention residuals on the CPU. The dtype is a run-time value, so there is one variant."""

from generator.spec import ModuleSpec, Scalar
from specs.residuals_arguments import residuals_arguments

SPEC = ModuleSpec(
    name="residuals_cpu",
    namespace="residuals",
    arguments=(*residuals_arguments(dense_rows=False), Scalar("threads", int)),
    host="residuals/cpu/launch.h",
    host_flags=("-ffp-contract=fast", "-fno-math-errno"),
    stages=("attend", "merge"),
)
