"""GDN prefill on the CPU. Dtypes and head sizes are run-time values, so there is one variant."""

from generator.spec import DType, ModuleSpec, Scalar
from specs.gdn_arguments import prefill_arguments

SPEC = ModuleSpec(
    name="gdn_prefill_cpu",
    namespace="gdn",
    arguments=(
        *prefill_arguments((DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)),
        Scalar("threads", int),
    ),
    host="gdn/prefill/cpu/launch.h",
    host_flags=("-ffp-contract=fast", "-fno-math-errno"),
    stages=("prefill",),
)
