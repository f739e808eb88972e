"""The quick way for an eager call that is like an earlier one. Every line of `take` costs.

The layers of a model repeat one call on different tensors, and reading their layouts in Python
would be most of its host time. So a call that has passed its checks leaves a native function that
compares new tensors with its own and launches, in one crossing: payload/host/binding.h.

A key must hold every argument that is not a tensor, and all else that chose the launcher and its
numbers. Of the tensors it holds just enough to make a good guess; a wrong guess costs only time.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled
from torch._C import _any_requires_grad, _increment_version

from flashinfer_like.launch import Allocation, Launch, Repeat

_MOST = 1024
_Picker = Callable[[Sequence[Any]], Sequence[Any]]
_is_neg = Tensor.is_neg


class _Shortcut(NamedTuple):
    repeat: Repeat
    given: _Picker
    written: _Picker
    results: list[Allocation]


_known: OrderedDict[Hashable, _Shortcut] = OrderedDict()


def take(key: Hashable, tensors: Sequence[Any]) -> Sequence[Any] | None:
    """Launch and return the tensors with the results filled in, or write nothing and return None.

    An argument of the wrong kind may raise any error, which the caller's checks can then name.
    """
    shortcut = _known.get(key)
    if shortcut is None:
        return None
    repeat, given, written, results = shortcut
    # These two flags do not cross into native code.
    read = given(tensors)
    try:
        if any(map(_is_neg, read)) or (is_grad_enabled() and _any_requires_grad(*read)):
            return None
    except TypeError:  # One is absent.
        return None
    if results:
        tensors = list(tensors)
        for index, shape, dtype in results:
            if tensors[index] is not None:
                return None
            tensors[index] = tensors[0].new_empty(*shape, dtype=dtype)  # A tuple parses slowly.
    if not repeat(*tensors):
        return None
    _increment_version(written(tensors))
    return tensors


def run_and_keep(key: Hashable, launch: Launch) -> Sequence[Any]:
    """Run a checked launch and return its tensors. Nothing that is kept refers to one."""
    launch.run()
    if not launch.has_stand_ins:
        _keep(key, launch)
    return launch.tensors


def _keep(key: Hashable, launch: Launch) -> None:
    tensors, recipe = launch.tensors, launch.recipe
    repeat = launch.bind(len(tensors))
    if repeat is None:
        return
    results = [made for made in recipe.allocations if made.position < len(tensors)]
    made = [result.position for result in results]
    given = [i for i, tensor in enumerate(tensors) if tensor is not None and i not in made]
    written = [index for index in recipe.written if tensors[index] is not None]
    _known[key] = _Shortcut(repeat, _picker(given), _picker(written), results)
    if len(_known) > _MOST:
        _known.popitem(last=False)


def clear() -> None:
    """Forget every call, so that the next one is checked and planned in Python."""
    _known.clear()


def _picker(indices: list[int]) -> _Picker:
    if len(indices) == 1:
        return itemgetter(slice(indices[0], indices[0] + 1))
    return itemgetter(*indices)
