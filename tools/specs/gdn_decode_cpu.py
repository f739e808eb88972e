"""GDN decode on the CPU. Dtypes and head sizes are run-time values, so there is one variant."""

from dataclasses import replace

from generator.spec import ModuleSpec, Scalar, Tensor
from specs import gdn_cpu, gdn_decode
from specs.gdn_arguments import FLOATS

SPEC = ModuleSpec(
    name="gdn_decode_cpu",
    namespace="gdn::decode_step",
    arguments=(
        *(
            replace(argument, dtypes=FLOATS)
            if isinstance(argument, Tensor) and argument.name in ("q", "k", "v", "output")
            else argument
            for argument in gdn_decode.SPEC.arguments[:-1]
        ),
        Scalar("threads", int),
    ),
    host="gdn/decode/cpu/launch.h",
    host_flags=gdn_cpu.SPEC.host_flags,
    stages=("decode",),
)
