"""GDN-2 and KDA prefill on the CPU. Dtypes and head sizes are run-time values."""

from generator.spec import ModuleSpec, Scalar
from specs.gdn_arguments import FLOATS
from specs.kda_arguments import channel_arguments

SPEC = ModuleSpec(
    name="kda_prefill_cpu",
    namespace="kda",
    arguments=(*channel_arguments(FLOATS), Scalar("threads", int)),
    host="kda/cpu/launch.h",
    host_flags=("-ffp-contract=fast", "-fno-math-errno"),
)
