"""Attention on Hopper: wgmma and TMA, with a variant for each dtype and tiling."""

from typing import NamedTuple

from generator.spec import DType, ModuleSpec, TypeName, VariantValue
from specs.attention_arguments import CUDA_PLAN, attention_arguments


class Tiling(NamedTuple):
    """The compile-time choices. tools/tune_attention.py measures others."""

    head_dim: int  # the widest that it takes
    strips: int  # of 64 queries, each with a warpgroup
    keys: int  # in a block
    stages: int  # blocks of K, and of V, in shared memory
    queries_in_registers: bool
    take_turns: bool

    @property
    def name(self) -> str:
        return f"{64 * self.strips}x{self.keys}x{self.head_dim}"

    def constants(self) -> dict[str, VariantValue]:
        fields = self._asdict().items()
        return {"k" + field.title().replace("_", ""): value for field, value in fields}


# flashinfer_like.dispatch.attention chooses among these by name.
TILINGS = (
    Tiling(64, strips=3, keys=128, stages=4, queries_in_registers=False, take_turns=True),
    Tiling(128, strips=2, keys=128, stages=3, queries_in_registers=True, take_turns=True),
    Tiling(256, strips=2, keys=80, stages=2, queries_in_registers=False, take_turns=True),
)
FORMATS: dict[str, dict[str, VariantValue]] = {
    "bf16": {"Element": TypeName("ptx::Bf16"), "kDType": DType.BFLOAT16},
    "fp16": {"Element": TypeName("ptx::Fp16"), "kDType": DType.FLOAT16},
}

SPEC = ModuleSpec(
    name="attention_hopper",
    namespace="attention",
    arguments=(*attention_arguments((DType.BFLOAT16, DType.FLOAT16)), *CUDA_PLAN),
    host="attention/hopper/launch.h",
    device="attention/hopper/kernels.cu",
    archs=("sm_90a",),
    variants={
        f"{dtype}_{tiling.name}": values | tiling.constants()
        for tiling in TILINGS
        for dtype, values in FORMATS.items()
    },
    stages=("schedule", "attention"),
)
