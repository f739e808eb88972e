"""The quick ways for an eager call that is like an earlier one. Every line of `repeat` costs.

Reading layouts in Python would be most of a call's host time. So a checked call leaves two native
functions (payload/host/binding.h). A binding launches again on tensors of the same shapes. A match
says that tensors of other lengths would pass the same checks, so that only the plan is made anew.

A key holds every argument that is not a tensor, with its type. Of the tensors it holds just enough
to make a good guess; a wrong guess costs only time.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

from torch import get_num_threads, is_grad_enabled
from torch._C import _any_requires_grad, _increment_version

from flashinfer_like._core import runtime
from flashinfer_like._core.boundary import PLAIN_TYPES
from flashinfer_like._core.call import Planner
from flashinfer_like._core.host_offsets import Summary
from flashinfer_like._core.launch import Launch
from flashinfer_like._core.signature import Signature

MOST_KEYS, MOST_FOR_A_KEY = 512, 8
handle_of = attrgetter("_cdata")  # lets native code ask torch about a tensor's storage
_are_plain = PLAIN_TYPES.issuperset
_SHAPE, _NONE = repeat("shape"), repeat(None)


def mask(positions: Sequence[int]) -> int:
    """A set of launcher arguments, as native code takes it."""
    return sum(1 << position for position in positions)


def _picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(indices) == 1:
        return itemgetter(slice(indices[0], indices[0] + 1))
    return itemgetter(*indices)


class Bindings:
    """One operation's bindings and matches. Nothing here refers to a tensor."""

    def __init__(self, signature: Signature, planner: Planner) -> None:
        self._planner = planner
        self._bindings, self._matches = runtime.memo(MOST_KEYS), runtime.memo(MOST_KEYS)
        # The tensors that bring a new length. Pools and checkpoint tables seldom change alone.
        seen, leaders = {"sequences", *signature.derived}, []
        for index, tensor in enumerate(signature.tensors):
            names = tensor.shape.split()
            if index == 0 or (
                names[0] not in seen and (not tensor.optional or names == ["offsets"])
            ):
                leaders += [] if tensor.slots else [index]
            seen.update(names)
        self._leaders = _picker(leaders)

    def repeat(
        self, tensors: Sequence[Any], options: Sequence[Any], hint: Any, offsets: Summary | None
    ) -> Sequence[Any] | None:
        """Launch and return the tensors with the results filled in, or write nothing.

        An argument of the wrong kind may raise any error, which the full checks can then name.
        """
        shapes = map(getattr, self._leaders(tensors), _SHAPE, _NONE)
        bindings = self._bindings(get_num_threads(), hint, offsets, *options, *shapes)
        for launch, pick_given, pick_written, results in bindings:
            given = pick_given(tensors)
            if not _are_plain(map(type, given)) or (
                is_grad_enabled() and _any_requires_grad(*given)
            ):
                continue
            filled = list(tensors) if results else tensors
            for index, shape, dtype in results:
                if filled[index] is not None:
                    break
                filled[index] = tensors[0].new_empty(*shape, dtype=dtype)  # type: ignore[index]
            else:
                if launch(*filled, *map(handle_of, given)):
                    _increment_version(pick_written(filled))
                    return filled
        for entry in self._matches_for(tensors, options, hint):
            call, fits, pick_given, *_ = entry
            given = pick_given(tensors)
            if is_grad_enabled() and _any_requires_grad(*given):
                return None
            if fits(*tensors, *map(handle_of, given)):
                started = Launch(call, call.plan(self._planner, tensors, hint, offsets), tensors)
                started.run()
                self._bind(bindings, entry, started)
                return started.tensors
        return None

    def keep(
        self,
        launch: Launch,
        tensors: Sequence[Any],
        options: Sequence[Any],
        hint: Any,
        offsets: Summary | None,
    ) -> None:
        """Remember a launch that has passed the full checks, and run."""
        call = launch.call
        if match := getattr(launch.plan.launcher, "match", None):
            header = (len(tensors), mask(call.written), mask(call.given))
            written = [index for index in call.written if launch.tensors[index] is not None]
            fits = match(*header, call.any_length, False, *tensors)
            entry = (call, fits, _picker(call.given), _picker(written), header)
            _put_first(self._matches_for(tensors, options, hint), entry)
            shapes = map(getattr, self._leaders(tensors), _SHAPE, _NONE)
            bindings = self._bindings(get_num_threads(), hint, offsets, *options, *shapes)
            self._bind(bindings, entry, launch)

    def _matches_for(self, tensors: Sequence[Any], options: Sequence[Any], hint: Any) -> list[Any]:
        kinds = (type(hint), *map(type, tensors))
        return self._matches(get_num_threads(), tensors[0].shape[1:], kinds, *options)

    @staticmethod
    def _bind(bindings: list[Any], entry: tuple[Any, ...], launch: Launch) -> None:
        if not launch.staged:
            call, _, pick_given, pick_written, header = entry
            bound = launch.plan.launcher.bind(*header, False, False, *launch.arguments)  # type: ignore[attr-defined]
            results = launch.plan.allocations[: len(call.results)]
            _put_first(bindings, (bound, pick_given, pick_written, results))


def _put_first(entries: list[Any], entry: tuple[Any, ...]) -> None:
    entries[:] = [entry, *entries[: MOST_FOR_A_KEY - 1]]  # Another thread may be reading it.
