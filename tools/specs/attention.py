"""Softmax attention."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flashinfer_like.attention.signatures import BACKWARD, MODULE
from flashinfer_like.dispatch.attention import LaunchArgs
from flashinfer_like.dispatch.attention.backward import BackwardArgs
from flashinfer_like.dispatch.tuning import AttentionTile, BackwardTile
from generator.spec import DType, TypeName, VariantValue
from specs._modules import FLOATS, HALVES, Variant, cpu_module, cuda_module


class Tiling(NamedTuple):
    """The Hopper kernel's compile-time choices. tools/tune_attention.py measures others."""

    head_dim: int  # the widest that it takes
    strips: int  # of 64 queries, each with a warpgroup
    keys: int  # in a block
    stages: int  # blocks of K, and of V, in shared memory
    queries_in_registers: bool
    take_turns: bool
    value_dim: int | None = None  # if that differs

    @property
    def name(self) -> str:
        return AttentionTile(64 * self.strips, self.keys, self.head_dim, self.value_dim).name

    def constants(self) -> dict[str, VariantValue]:
        return _constants(self._asdict() | {"value_dim": self.value_dim or self.head_dim})


class BackwardTiling(NamedTuple):
    """The choices of the Hopper kernel of the backward pass, whose jobs keep 128 rows."""

    head_dim: int
    value_dim: int
    queries_in_step: int  # of a job that keeps keys
    keys_in_step: int  # of a job that keeps queries
    keys_in_registers: int  # 1 for K, 2 for V too
    queries_in_registers: int  # 1 for Q, 2 for dO too

    @property
    def name(self) -> str:
        return BackwardTile(128, self.queries_in_step, self.head_dim, self.value_dim).name

    def constants(self) -> dict[str, VariantValue]:
        return _constants(self._asdict())


def _constants(fields: Mapping[str, int]) -> dict[str, VariantValue]:
    return {"k" + field.title().replace("_", ""): value for field, value in fields.items()}


# flashinfer_like.dispatch.attention chooses among these by name.
TILINGS = (
    Tiling(64, strips=3, keys=128, stages=4, queries_in_registers=False, take_turns=True),
    Tiling(128, strips=2, keys=192, stages=2, queries_in_registers=False, take_turns=True),
    Tiling(192, 2, 128, stages=2, queries_in_registers=False, take_turns=True, value_dim=128),
    Tiling(256, strips=2, keys=80, stages=2, queries_in_registers=False, take_turns=True),
)
BACKWARD_TILINGS = (
    BackwardTiling(64, 64, 128, 128, keys_in_registers=0, queries_in_registers=2),
    BackwardTiling(128, 128, 64, 128, keys_in_registers=0, queries_in_registers=0),
    BackwardTiling(192, 128, 64, 64, keys_in_registers=1, queries_in_registers=1),
    BackwardTiling(256, 256, 64, 64, keys_in_registers=0, queries_in_registers=0),
)
_FP32: Variant = {"Element": TypeName("float"), "kDType": DType.FLOAT32}
_STAGES, _BACKWARD_STAGES = ("schedule", "attention", "merge"), ("prepare", "backward", "finish")


def _variants(tilings: Iterable[Tiling | BackwardTiling]) -> dict[str, Variant]:
    return {
        f"{name}_{tiling.name}": element | tiling.constants()
        for tiling in tilings
        for name, element in HALVES.items()
    }


SPECS = {
    "attention_cpu": cpu_module(
        "attention_cpu", "attention", MODULE, "attention/cpu/launch.h", ("attention",)
    ),
    # For any card. Dtypes and head sizes are run-time values.
    "attention_generic": cuda_module(
        "attention_generic", "attention", MODULE, "attention/portable", LaunchArgs,
        {"default": {}}, activations=FLOATS, stages=_STAGES,
    ),
    # wgmma and TMA.
    "attention_hopper": cuda_module(
        "attention_hopper", "attention", MODULE, "attention/hopper", LaunchArgs,
        _variants(TILINGS), archs=("sm_90a",), stages=_STAGES,
    ),
    "attention_backward_cpu": cpu_module(
        "attention_backward_cpu", "attention::backward", BACKWARD,
        "attention/backward/cpu/launch.h", ("backward",),
    ),
    "attention_backward_portable": cuda_module(
        "attention_backward_portable", "attention", BACKWARD, "attention/backward/portable",
        BackwardArgs, {**HALVES, "fp32": _FP32}, activations=FLOATS, stages=_BACKWARD_STAGES,
    ),
    "attention_backward_hopper": cuda_module(
        "attention_backward_hopper", "attention", BACKWARD, "attention/backward/hopper",
        BackwardArgs, _variants(BACKWARD_TILINGS), archs=("sm_90a",), stages=_BACKWARD_STAGES,
    ),
}  # fmt: skip
