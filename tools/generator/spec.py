"""The types that a spec is written in."""

import enum
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


class SpecError(Exception):
    """A spec or an authored source that no payload can be generated from."""


class DType(enum.Enum):
    """Mirrors `DType` in common/tensor.h, in the same order."""

    FLOAT32 = "kFloat32"
    BFLOAT16 = "kBFloat16"
    FLOAT16 = "kFloat16"
    FLOAT8_E4M3FN = "kFloat8E4M3"
    FLOAT8_E5M2 = "kFloat8E5M2"
    INT32 = "kInt32"
    INT64 = "kInt64"
    BOOL = "kBool"
    UINT8 = "kUInt8"


@dataclass(frozen=True)
class Tensor:
    """A tensor argument. Dimensions of one name must agree throughout a call.

    With `dense_rows` the last stride must be 1, and in a CUDA module the address and the other
    strides must be multiples of 16 bytes.
    """

    name: str
    shape: tuple[str, ...]
    dtypes: tuple[DType, ...]
    optional: bool = False
    dense_rows: bool = False


@dataclass(frozen=True)
class Scalar:
    """A scalar argument: `int`, `float` or `bool` arrives as int64_t, double or bool."""

    name: str
    kind: type[int] | type[float] | type[bool]


@dataclass(frozen=True)
class Derived:
    """A dimension that follows from the argument `source`. The caller passes nothing for it.

    `expression` is C++ over the earlier tensors (`args.NAME`) and dimensions (`NAME.size`).
    """

    name: str
    source: str
    expression: str


@dataclass(frozen=True)
class TypeName:
    """A C++ type as a variant's value."""

    name: str


Argument = Tensor | Scalar | Derived
VariantValue = TypeName | DType | int | bool


@dataclass(frozen=True)
class ModuleSpec:
    """One loadable module. `host` and `device` are entry files, relative to tools/kernels/."""

    name: str
    namespace: str
    arguments: tuple[Argument, ...]
    host: str
    device: str | None = None
    archs: tuple[str, ...] = ("cpu",)
    variants: Mapping[str, Mapping[str, VariantValue]] = field(
        default_factory=lambda: {"default": {}}
    )
    host_flags: tuple[str, ...] = ()
    device_flags: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()

    @property
    def tensors(self) -> list[Tensor]:
        return [argument for argument in self.arguments if isinstance(argument, Tensor)]

    @property
    def scalars(self) -> list[Scalar]:
        return [argument for argument in self.arguments if isinstance(argument, Scalar)]

    @property
    def dimensions(self) -> list[str]:
        names = [name for tensor in self.tensors for name in tensor.shape]
        names += [argument.name for argument in self.arguments if isinstance(argument, Derived)]
        return list(dict.fromkeys(names))

    def __post_init__(self) -> None:
        fields = [argument.name for argument in self.arguments if not isinstance(argument, Derived)]
        fields += self.dimensions
        for name in (self.name, *fields, *self.variants):
            self._require(re.fullmatch(r"\w+", name, re.ASCII), f"{name!r} is not a plain name")
        repeated = [name for name, count in Counter(fields).items() if count > 1]
        self._require(not repeated, f"arguments and dimensions share the names {repeated}")
        self._require(
            any(not tensor.optional for tensor in self.tensors),
            "a required tensor is needed to tell the device",
        )
        for tensor in self.tensors:
            self._require(tensor.shape and tensor.dtypes, f"{tensor.name} needs a shape and dtypes")
        self._require(
            len({frozenset(values) for values in self.variants.values()}) == 1,
            "it needs at least one variant, and all must define the same names",
        )
        pattern = "cpu" if self.device is None else r"sm_\d+[af]?"
        self._require(
            self.archs and all(re.fullmatch(pattern, arch) for arch in self.archs),
            f"archs are {self.archs}, but sm_* goes with a device file and cpu with none",
        )

    def _require(self, condition: object, problem: str) -> None:
        if not condition:
            raise SpecError(f"module {self.name}: {problem}")
