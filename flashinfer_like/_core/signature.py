"""How an operation declares its arguments. No torch: the payload's generator reads this too."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple


class Dtypes(NamedTuple):
    """The dtypes that a tensor may have, by their names in torch."""

    native: tuple[str, ...]  # that the kernels take; none means the first tensor's
    converted: tuple[str, ...] = ()  # that reach them as a staging copy, in the last native one


FLOATS = Dtypes(("float32", "bfloat16", "float16"))
FLOAT32, LIKE_FIRST = Dtypes(("float32",)), Dtypes(())
INDICES = Dtypes(("int32", "int64"), ("int8", "int16", "uint8", "uint16", "uint32", "uint64"))


@dataclass(frozen=True)
class Tensor:
    """A tensor that the launcher takes."""

    name: str
    # Dimensions of one name must agree. "offsets" is one more than "sequences", and a call without
    # offsets has one sequence.
    shape: str
    dtypes: Dtypes = LIKE_FIRST
    # A "result" is never the caller's. An "unused" one belongs to another pass of the same module.
    access: Literal["in", "out", "inout", "result", "unused"] = "in"
    optional: bool = False
    rows: bool = False  # The kernels need a dense last dimension, and on CUDA aligned rows.
    short_steps: bool = False  # On CUDA they need strides below 4 GiB.
    # If it is None: always, or if the option of this name is true or the tensor is given.
    allocate: bool | str = False
    like: str = ""  # It is allocated in this tensor's dtype, if that is given.
    # Makes it a pool of states, whose slots these tensors choose. If it is `packed` and they are
    # absent, it has one slot for each sequence.
    slots: tuple[str, ...] = ()
    packed: bool = False
    label: str = ""  # the caller's name for it, if that differs

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", self.label or self.name)

    @property
    def required(self) -> bool:
        return not (self.optional or self.allocate or self.access == "unused")

    @property
    def written(self) -> bool:
        return self.access in ("out", "inout", "result")

    def is_allocated(self, given: Container[str], options: Mapping[str, object]) -> bool:
        """Whether a call that has these tensors and options allocates it."""
        wanted: object = self.allocate
        if isinstance(wanted, str):
            wanted = options.get(wanted, wanted in given)
        return bool(wanted) and self.name not in given

    def dimensions(self, given: Container[str]) -> list[str]:
        """The names of its dimensions, in a call that has these tensors."""
        names = self.shape.split()
        indexed = any(name in given for name in self.slots)
        return ["sequences", *names[1:]] if self.packed and not indexed else names


class Option(NamedTuple):
    """An argument that is not a tensor."""

    name: str
    kind: Literal["bool", "bool?", "SymInt", "SymInt?", "float", "float?", "str"]  # as in a schema
    choices: tuple[str, ...] = ()  # of a str. A "bool?" has one, the word that stands for None.


WORKSPACE = Tensor("workspace", "workspace_bytes", Dtypes(("uint8",)), optional=True, rows=True)
FLOAT_WORKSPACE = replace(WORKSPACE, shape="workspace_floats", dtypes=FLOAT32)


@dataclass(frozen=True)
class Signature:
    """A launcher takes `tensors`, `workspace`, `scalars` and then its plan's own arguments."""

    name: str  # of the torch operator, with its overload
    tensors: tuple[Tensor, ...]  # The first one sets the device.
    options: tuple[Option, ...]
    scalars: type  # a NamedTuple of ints, floats and bools, which follow from the options
    workspace: Tensor | None = WORKSPACE
    hints: bool = False  # It takes `max_seqlen` and `cu_seqlens_cpu`.
    # Dimensions that follow from those of earlier tensors.
    derived: Mapping[str, Callable[[Mapping[str, int]], int]] = field(default_factory=dict)


def for_training(
    forward: Signature,
    name: str,
    inputs: tuple[str, ...],
    layout: tuple[str, ...],
    results: tuple[str, ...],
) -> tuple[Signature, Signature]:
    """The signatures of a call that wants a gradient, and of its backward pass.

    That call runs the forward's modules. Its operator writes no argument, as autograd requires, and
    its states are in sequence order. `inputs` get gradients, and `layout` only passes through.
    """

    def unpooled(tensor: Tensor) -> Tensor:
        if tensor.slots:
            shape = f"sequences {tensor.shape.partition(' ')[2]}"
            tensor = replace(tensor, shape=shape, slots=(), packed=False)
        if tensor.name in inputs + layout:
            return tensor
        return replace(tensor, access="result" if tensor.name in results else "unused")

    def gradient(tensor: Tensor) -> Tensor:
        """That of a result is given. That of an input is made, in its dtype, if it is there."""
        made = replace(tensor, name=f"grad_{tensor.name}", label="")
        if tensor.name in results:
            return replace(made, access="in", allocate=False)
        like = "" if tensor.dtypes.converted else tensor.name  # Autograd converts it back.
        return replace(made, access="result", allocate=tensor.name, like=like)

    tensors = tuple(map(unpooled, forward.tensors))
    backward = (
        *(x for x in tensors if x.name in inputs + layout),
        *(gradient(x) for x in tensors if x.name in results),
        *(gradient(x) for x in tensors if x.name in inputs),
    )
    return (
        replace(forward, name=f"{name}_training", tensors=tensors),
        replace(forward, name=f"{name}_backward", tensors=backward, hints=False),
    )
