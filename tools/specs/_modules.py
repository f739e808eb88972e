"""Turns an operation's signature and a plan's type into a module's spec."""

from collections.abc import Iterator, Mapping
from typing import get_type_hints

from flashinfer_like._core import signature as declared
from flashinfer_like.dispatch.types import CpuArgs
from generator.spec import (
    Argument,
    Derived,
    DType,
    ModuleSpec,
    Scalar,
    Tensor,
    TypeName,
    VariantValue,
)

Variant = Mapping[str, VariantValue]
CUDA_ARCHS = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_121")
FLOATS = (DType.FLOAT32, DType.BFLOAT16, DType.FLOAT16)
HALVES: dict[str, dict[str, VariantValue]] = {
    "bf16": {"Element": TypeName("ptx::Bf16"), "kDType": DType.BFLOAT16},
    "fp16": {"Element": TypeName("ptx::Fp16"), "kDType": DType.FLOAT16},
}


def cpu_module(
    name: str,
    namespace: str,
    signature: declared.Signature,
    host: str,
    stages: tuple[str, ...] = (),
) -> ModuleSpec:
    """Dtypes and head sizes are run-time values on the CPU, so there is one variant."""
    arguments = tuple(_arguments(signature, FLOATS, CpuArgs))
    flags = ("-ffp-contract=fast", "-fno-math-errno")
    return ModuleSpec(name, namespace, arguments, host, host_flags=flags, stages=stages)


def cuda_module(
    name: str,
    namespace: str,
    signature: declared.Signature,
    folder: str,
    plan: type,
    variants: Mapping[str, Variant],
    *,
    archs: tuple[str, ...] = CUDA_ARCHS,
    activations: tuple[DType, ...] = FLOATS[1:],
    stages: tuple[str, ...] = (),
) -> ModuleSpec:
    """`folder` holds launch.h and kernels.cu. `plan` is the NamedTuple of its last arguments."""
    arguments = tuple(_arguments(signature, activations, plan))
    sources = (f"{folder}/launch.h", f"{folder}/kernels.cu")
    return ModuleSpec(name, namespace, arguments, *sources, archs, variants, stages=stages)


def _arguments(
    signature: declared.Signature, activations: tuple[DType, ...], plan: type
) -> Iterator[Argument]:
    """The first tensor, and those of its dtype, take `activations`."""
    for index, tensor in enumerate((*signature.tensors, *filter(None, [signature.workspace]))):
        listed = tuple(DType[name.upper()] for name in tensor.dtypes.native)
        dtypes = listed if index and listed else activations
        yield Tensor(tensor.name, tuple(tensor.shape.split()), dtypes, tensor.optional, tensor.rows)
        if tensor.name in ("cu_seqlens", "cu_seqlens_q"):
            count = f"args.{tensor.name}.present ? offsets.size - 1 : 1"
            yield Derived("sequences", tensor.name, count)
    for numbers in (signature.scalars, plan):
        yield from (Scalar(name, kind) for name, kind in get_type_hints(numbers).items())
