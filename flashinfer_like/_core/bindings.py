"""The quick ways for an eager call that is like an earlier one. Every line of `repeat` costs.

Reading layouts in Python would be most of a call's host time. So a checked call leaves two native
functions (payload/host/binding.h). A binding launches again on tensors of the same shapes. A match
says that tensors of other lengths would pass the same checks, so that only the plan is made anew.
Both take a tensor's `_cdata`, the handle by which they ask torch about it.

A key holds every argument that is not a tensor, with its type. Of the tensors it holds just enough
to make a good guess; a wrong guess costs only time.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

from torch import get_num_threads
from torch._C import _increment_version

from flashinfer_like._core import runtime
from flashinfer_like._core.call import CallPlan, Values
from flashinfer_like._core.host_offsets import Summary
from flashinfer_like._core.launch import Launch
from flashinfer_like._core.signature import Signature

MOST_KEYS, MOST_FOR_A_KEY = 512, 8
_BYTES, _NONE = repeat("nbytes"), repeat(None)


def mask(positions: Sequence[int]) -> int:
    """A set of launcher arguments, as native code takes it."""
    return sum(1 << position for position in positions)


def _picker(indices: Sequence[int]) -> Callable[[Values], Values]:
    if len(indices) == 1:
        return itemgetter(slice(indices[0], indices[0] + 1))
    return itemgetter(*indices)


class Bindings:
    """One operation's bindings. Nothing here refers to a tensor."""

    def __init__(self, signature: Signature) -> None:
        self._bindings, self._kinds = runtime.memo(MOST_KEYS), runtime.memo(MOST_KEYS)
        # The tensors that bring a new length. Pools and checkpoint tables seldom change alone.
        seen, leaders = set[str](), []
        for index, x in enumerate(signature.tensors):
            if (
                x.shape.split()[0] not in seen
                and (x.required or x.shape == "offsets")
                and not x.slots
            ):
                leaders.append(index)
            seen.update(x.shape.split())
        self._leaders = _picker(leaders)

    def repeat(
        self, tensors: Values, options: Values, hint: Any, offsets: Summary | None
    ) -> Values | None:
        """Launch and return the tensors with the results filled in, or write nothing.

        An argument of the wrong kind may raise any error, which the full checks can then name.
        """
        sizes = map(getattr, self._leaders(tensors), _BYTES, _NONE)
        bindings = self._bindings(get_num_threads(), hint, offsets, *options, *sizes)
        types, first = [*map(type, tensors)], tensors[0]
        for launch, plan, kind in bindings:
            if types == kind.types:
                filled: Values = plan.fill(tensors) if plan.results else tensors
                if launch(*[x._cdata for x in kind.pick_present(filled)], first):
                    _increment_version(kind.pick_written(filled))
                    return filled
        for kind in self._kinds_like(tensors, types, options, hint):
            handles = [x._cdata for x in kind.pick_given(tensors)]
            if not kind.fits(*handles, first):
                continue
            if kind.call.stages:
                if kind.call.staged(tensors):
                    return Launch(kind.call, tensors, hint, offsets).run()
                continue  # These lie better than the checked ones, and deserve a binding.
            plan = kind.call.plan(tensors, hint, offsets)
            filled = plan.fill(tensors)
            if plan.results:
                handles = [x._cdata for x in kind.pick_present(filled)]
            if kind.bind(plan, handles, first, bindings)(*handles, first):
                _increment_version(kind.pick_written(filled))
                return filled
        return None

    def keep(
        self, launch: Launch, tensors: Values, options: Values, hint: Any, offsets: Summary | None
    ) -> None:
        """Remember a launch that has passed the full checks, and run."""
        if not (kind := _Kind(launch, tensors)).fits:
            return
        _put_first(self._kinds_like(tensors, kind.types, options, hint), kind)
        if not launch.staged:
            sizes = map(getattr, self._leaders(tensors), _BYTES, _NONE)
            bindings = self._bindings(get_num_threads(), hint, offsets, *options, *sizes)
            handles = [x._cdata for x in kind.pick_present(launch.tensors)]
            kind.bind(launch.plan, handles, tensors[0], bindings)

    def _kinds_like(self, tensors: Values, types: Values, options: Values, hint: Any) -> list[Any]:
        head = tensors[0].shape[1:]
        return self._kinds(get_num_threads(), head, tuple(types), type(hint), *options)


class _Kind:
    """What the calls that differ only in their lengths have in common."""

    def __init__(self, launch: Launch, tensors: Values) -> None:
        self.call = call = launch.call
        self.types = [*map(type, tensors)]  # The allow-list: these were found to be plain.
        present = [index for index, tensor in enumerate(launch.tensors) if tensor is not None]
        self.pick_given, self.pick_present = _picker(call.given), _picker(present)
        self.pick_written = _picker([index for index in call.written if index in present])
        self._header = (mask(present), mask(call.written), False, False)
        match: Any = getattr(launch.plan.launcher, "match", None)
        header = (mask(call.given), mask(call.written), call.any_length, False)
        self.fits = match and match(*header, *[tensors[i]._cdata for i in call.given], tensors[0])

    def bind(self, plan: CallPlan, handles: list[int], first: Any, bindings: list[Any]) -> Any:
        bind = vars(plan.launcher)["bind"]
        launch = bind(*self._header, *handles, first, plan.workspace, *plan.numbers)
        _put_first(bindings, (launch, plan, self))
        return launch


def _put_first(entries: list[Any], entry: object) -> None:
    entries[:] = [entry, *entries[: MOST_FOR_A_KEY - 1]]  # Another thread may be reading it.
