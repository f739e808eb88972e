from generator.spec import Derived, DType, ModuleSpec, Scalar, Tensor, TypeName

SPEC = ModuleSpec(
    name="toy_cpu",
    namespace="toy",
    arguments=(
        Tensor("report", ("fields",), (DType.INT64,)),
        Tensor("x", ("rows", "columns"), tuple(DType)[:-1], optional=True, dense_rows=True),
        Tensor("offsets", ("bounds",), (DType.INT32,), optional=True),
        Derived("groups", "offsets", "args.offsets.present ? bounds.size - 1 : 1"),
        Tensor("y", ("groups", "columns"), (DType.FLOAT32,), optional=True),
        Scalar("number", int),
        Scalar("factor", float),
        Scalar("flag", bool),
    ),
    host="toy/report.h",
    variants={
        "small": {"Word": TypeName("int16_t"), "kMark": 7},
        "large": {"Word": TypeName("int64_t"), "kMark": 9},
    },
)
SPECS = {SPEC.name: SPEC}
