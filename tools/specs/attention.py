"""Softmax attention."""

from typing import NamedTuple

from flashinfer_like.attention.signatures import ATTENTION
from flashinfer_like.dispatch.attention import LaunchArgs
from generator.spec import VariantValue
from specs._modules import FLOATS, HALVES, cpu_module, cuda_module


class Tiling(NamedTuple):
    """The Hopper kernel's compile-time choices. tools/tune_attention.py measures others."""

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
_TILED = {
    f"{name}_{tiling.name}": element | tiling.constants()
    for tiling in TILINGS
    for name, element in HALVES.items()
}
_STAGES = ("schedule", "attention")

SPECS = {
    "attention_cpu": cpu_module(
        "attention_cpu", "attention", ATTENTION, "attention/cpu/launch.h", ("attention",)
    ),
    # For any card. Dtypes and head sizes are run-time values.
    "attention_generic": cuda_module(
        "attention_generic", "attention", ATTENTION, "attention/portable", LaunchArgs,
        {"default": {}}, activations=FLOATS, stages=_STAGES,
    ),
    # wgmma and TMA.
    "attention_hopper": cuda_module(
        "attention_hopper", "attention", ATTENTION, "attention/hopper", LaunchArgs, _TILED,
        archs=("sm_90a",), stages=_STAGES,
    ),
}  # fmt: skip
