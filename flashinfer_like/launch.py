"""From checked tensors to a launch: overlaps, allocations and stand-ins. It knows no operation."""

from collections.abc import Callable, Set
from typing import Any, NamedTuple

import torch
from torch._C import _increment_version
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from flashinfer_like.layout import TMA_ALIGNMENT

# Takes new tensors for a bound call, and says whether it launched: see payload/host/binding.h.
Repeat = Callable[..., bool]


class Allocation(NamedTuple):
    """A launcher argument that the call makes: a result or, after the tensors, scratch space."""

    position: int
    shape: tuple[int, ...]
    dtype: torch.dtype


class LaunchRecipe(NamedTuple):
    """What a launch needs beside its tensors, which are named by their positions."""

    spans: tuple[int, ...]  # in bytes; 0 for a tensor that is absent or empty
    written: tuple[int, ...]  # whether given, allocated or absent
    aligned: range  # those that the kernel needs at aligned addresses
    copies: frozenset[int]  # those whose strides or dtype it cannot take
    allocations: tuple[Allocation, ...]
    trailing: tuple[float | int | bool | None, ...]  # the launcher's arguments after the tensors
    # For (written, other, distance) of two tensors whose byte ranges meet: whether the written one
    # must be computed elsewhere first. It raises if there is no right answer.
    must_stage: Callable[[int, int, int], bool]


def find_stand_ins(tensors: tuple[Any, ...], recipe: LaunchRecipe) -> Set[int]:
    """The tensors that the kernel cannot use where they lie."""
    addresses = [0 if t is None else t.data_ptr() for t in tensors]
    found = {index for index in recipe.aligned if addresses[index] % TMA_ALIGNMENT}
    for written in recipe.written:
        if not (high := recipe.spans[written]):
            continue
        for other, span in enumerate(recipe.spans):
            if span and -span < (distance := addresses[other] - addresses[written]) < high:
                # Of two written tensors, the later one answers for the pair.
                settled = other >= written and other in recipe.written
                if not settled and recipe.must_stage(written, other, distance):
                    found.add(written)
    return found | recipe.copies


class Launch:
    """A launcher with all its arguments. `tensors` are the caller's, with the results filled in."""

    __slots__ = (
        "_arguments",
        "_copies_in",
        "_copies_out",
        "_handles",
        "_launcher",
        "_operands",
        "_repeat",
        "_written",
        "recipe",
        "tensors",
    )

    def __init__(
        self,
        launcher: Callable[..., None],
        tensors: tuple[Any, ...],
        recipe: LaunchRecipe,
        stand_ins: Set[int],
    ) -> None:
        arguments: list[Any] = [*tensors, *recipe.trailing]
        for index, shape, dtype in recipe.allocations:
            arguments[index] = tensors[0].new_empty(shape, dtype=dtype)
        self.recipe = recipe
        self.tensors = tuple(arguments[: len(tensors)])
        self._written = [arguments[i] for i in recipe.written if arguments[i] is not None]
        self._copies_in: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._copies_out: list[tuple[torch.Tensor, torch.Tensor]] = []
        for index in stand_ins:
            original = tensors[index]
            dtype = original.dtype if original.is_floating_point() else torch.int64
            stand_in = arguments[index] = original.new_empty(original.shape, dtype=dtype)
            if index in recipe.written:
                self._copies_out.append((original, stand_in))
            else:
                self._copies_in.append((stand_in, original))
        self._launcher = launcher
        self._arguments = arguments
        self._repeat: Repeat | None = None
        self._operands: tuple[Any, ...] = ()

    @property
    def has_stand_ins(self) -> bool:
        return bool(self._copies_in or self._copies_out)

    def bind(self, given: int) -> Repeat | None:
        """A native function that repeats this launch with its first `given` arguments replaced.

        None if the launcher is a Python function.
        """
        bind = getattr(self._launcher, "bind", None)
        written = sum(1 << index for index in self.recipe.written)
        return None if bind is None else bind(given, written, *self._arguments)

    def prepare(self) -> None:
        """Make later runs quicker, and have them refuse tensors that no longer fit the checks."""
        given = max([len(self.tensors), *(made.position + 1 for made in self.recipe.allocations)])
        self._operands = tuple(self._arguments[:given])
        self._repeat = self.bind(given)
        # Torch lends a tensor to native code faster while a second reference to it exists.
        self._handles = [to_dlpack(t) for t in self._operands if t is not None]

    def run(self) -> None:
        """Launch on the current stream with the tensors' current contents. Allocates nothing."""
        if self._copies_in:
            _copy(self._copies_in)
        if self._repeat is None:
            self._launcher(*self._arguments)
        elif not self._repeat(*self._operands):
            raise ValueError(
                "a tensor's shape, strides, dtype, alignment or overlap with another has changed "
                "since this call was prepared, as by set_ or resize_; prepare it again"
            )
        if self._copies_out:
            _copy(self._copies_out)
        _increment_version(self._written)


@torch.inference_mode()
def _copy(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    for destination, source in pairs:
        destination.copy_(source)
