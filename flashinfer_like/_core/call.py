"""A kind of call: checked once, and then planned for each token count and sequence count."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from flashinfer_like._core import checks, runtime, staging
from flashinfer_like._core.host_offsets import Summary
from flashinfer_like._core.layout import Layout
from flashinfer_like._core.signature import WORKSPACE, Signature

Sizes = Mapping[str, int]
Values = Sequence[Any]
_LONGEST = 2**31


class Plan(Protocol):
    """What every planner of `dispatch` returns."""

    @property
    def module(self) -> str: ...
    @property
    def variant(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def launch_args(self) -> tuple[int, ...]: ...


class CallPlan(NamedTuple):
    """What a launch needs beside the caller's tensors."""

    plan: Plan
    launcher: runtime.Launcher
    results: list[tuple[int, list[int], torch.dtype]]  # to allocate: position, shape and dtype
    workspace: int  # its length
    numbers: tuple[Any, ...]  # the launcher's arguments after the tensors

    def fill(self, tensors: Values) -> list[Any]:
        """The tensors, with the results allocated."""
        filled = list(tensors)
        for index, shape, dtype in self.results:
            filled[index] = tensors[0].new_empty(*shape, dtype=dtype)  # A list parses slowly.
        return filled


class Call:
    """All that is known of a checked call, but for its tensors' first dimensions. It holds no
    tensor, and serves every later call like it."""

    scalars: tuple[Any, ...]

    def __init__(
        self, signature: Signature, planner: "Planner", tensors: Values, options: Values
    ) -> None:
        checks.check_formats(signature, tensors)
        given = {i: x for i, x in enumerate(signature.tensors) if tensors[i] is not None}
        self.signature, self._planner, self.given = signature, planner, list(given)
        self.written = [index for index, x in enumerate(signature.tensors) if x.written]
        self.options = {x.name: value for x, value in zip(signature.options, options, strict=True)}
        self.layouts = layouts = {x.name: Layout.of(tensors[index]) for index, x in given.items()}
        self.sizes = checks.measure(signature, {name: x.shape for name, x in layouts.items()})
        self.results = checks.results(signature, layouts, self.options)
        self.device = runtime.describe(tensors[0].device)
        self.dtype = checks.DTYPE_NAMES[first := tensors[0].dtype]
        self._cuda = cuda = self.device.arch != "cpu"
        self.workspace_dtype = checks.native_dtype(signature.workspace or WORKSPACE, first, 0)
        self._latest: tuple[Any, CallPlan] | None = None

        names = {index: x.dimensions(layouts) for index, x in given.items()}
        self._leading = [(index, dimensions[0]) for index, dimensions in names.items()]
        varying = {x[0] for x in names.values()} - {n for x in names.values() for n in x[1:]}
        varying -= set(signature.derived)
        if "offsets" in varying:
            varying.add("sequences")
        elif any(x.shape == "offsets" for x in signature.tensors):
            varying.discard("sequences")
        self._fixed = {name: size for name, size in self.sizes.items() if name not in varying}
        longer = {name: size + (name in varying) for name, size in self.sizes.items()}
        self._following = [  # the derived sizes that change with a length
            (name, derive)
            for name, derive in signature.derived.items()
            if name in longer and derive(longer) != derive(self.sizes)
        ]

        self.any_length = True  # What is found here would hold for any first dimensions.
        self._unsuitable: set[int] = set()
        self._copy_dtypes = {}
        for index, x in given.items():
            layout = long = layouts[x.name]
            native = checks.native_dtype(x, first, -1)
            self._copy_dtypes[index] = native if x.dtypes.converted else layout.dtype
            if names[index][0] in varying:
                long = layout._replace(shape=(_LONGEST, *layout.shape[1:]))
            if x.written and long.may_overlap_itself():
                self.any_length = False
                if layout.may_overlap_itself():
                    raise ValueError(
                        f"{x.label} has shape {list(layout.shape)} and strides "
                        f"{list(layout.stride)}; it is written, so its elements must not overlap"
                    )
            if staging.is_unsuitable(x, layout, first, cuda):
                self._unsuitable.add(index)
            elif staging.is_unsuitable(x, long, first, cuda):
                self.any_length = False
        self._misplaced = bool(staging.misplaced(signature, layouts, tensors, cuda))
        self.any_length &= not self._misplaced
        self.stages = bool(self._unsuitable) or self._misplaced

    def require(self, cause: str, *names: str) -> None:
        """For an operation's own rules: `cause` needs these tensors."""
        for tensor in self.signature.tensors:
            if tensor.name in names and tensor.name not in self.layouts:
                raise ValueError(f"{tensor.label} is None; {cause} needs it")

    def forbid(self, without: str, *names: str) -> None:
        """Likewise: these tensors mean nothing without something that this call lacks."""
        for tensor in self.signature.tensors:
            if tensor.name in names and tensor.name in self.layouts:
                raise ValueError(f"{tensor.label} was given; it must be None without {without}")

    def staged(self, tensors: Values) -> dict[int, torch.dtype]:
        """The tensors that need a staging copy, and its dtype."""
        found = self._unsuitable
        if self._misplaced:
            found = found | staging.misplaced(self.signature, self.layouts, tensors, self._cuda)
        return {index: self._copy_dtypes[index] for index in found}

    def plan(self, tensors: Values, hint: int | None, offsets: Summary | None) -> CallPlan:
        """Plan for these tensors' lengths."""
        sizes = self._fixed.copy()
        for index, name in self._leading:
            length = tensors[index].shape[0]
            if sizes.setdefault(name, length) != length:
                raise ValueError("the lengths disagree")  # The full checks will name them.
            if name == "offsets":
                sizes["sequences"] = length - 1
        for name, derive in self._following:
            sizes[name] = derive(sizes)
        if (latest := self._latest) and latest[0] == (sizes, hint, offsets):
            return latest[1]
        plan = self._planner(self, sizes, None if hint is None else int(hint), offsets)
        made = [(i, [sizes[name] for name in names], dtype) for i, names, dtype in self.results]
        workspace = plan.workspace_bytes // self.workspace_dtype.itemsize
        launcher = runtime.launcher(plan.module, plan.variant, self.device.arch)
        found = CallPlan(plan, launcher, made, workspace, self.scalars + plan.launch_args)
        self._latest = (sizes, hint, offsets), found
        return found


Planner = Callable[[Call, Sizes, int | None, Summary | None], Plan]
