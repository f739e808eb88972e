from generator.spec import DType, ModuleSpec, Tensor

SPEC = ModuleSpec(
    name="toy_cuda",
    namespace="toy",
    arguments=(Tensor("report", ("rows", "fields"), (DType.INT64,), dense_rows=True),),
    host="toy/attach.h",
    device="toy/kernel.cu",
    archs=("sm_90a", "sm_120"),
    variants={"small": {"kDType": DType.INT64, "kWrites": True}},
)
SPECS = {SPEC.name: SPEC}
