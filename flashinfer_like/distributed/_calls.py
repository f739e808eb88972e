"""What the distributed functions check before their first collective."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributed import ProcessGroup

from flashinfer_like._core import boundary, checks
from flashinfer_like._core.op import FOR_INFERENCE, Op
from flashinfer_like.delta.prefill import Result

Given = dict[str, Any]
_Run = Callable[[Given, ProcessGroup | None], Result]

# Each names a place in one process's memory, or a position that the ranks would not agree on.
_REFUSED = frozenset({
    "state_indices", "output_state_indices", "null_block_id", "batch_invariant",
    "state_checkpoints", "checkpoint_cu_starts", "checkpoint_every_n_tokens",
    "checkpoint_state_indices", "prefix_lens", "num_accepted_tokens", "verify_parents",
    "intermediate_states_buffer", "intermediate_state_indices", "token_counts", "token_indices",
})  # fmt: skip


def arguments_of(plain: Callable[..., Result]) -> Callable[..., Given]:
    """A function that takes what `plain` does, and gives all of its arguments by name."""
    signature = inspect.signature(plain)
    defaults = {name: x.default for name, x in signature.parameters.items()}
    refused = [(name, default) for name, default in defaults.items() if name in _REFUSED]

    def bind(*args: Any, **kwargs: Any) -> Given:
        given = defaults | dict(signature.bind(*args, **kwargs).arguments)
        for name, default in refused:
            if isinstance(given[name], Tensor) or given[name] != default:
                raise ValueError(f"{name} is not supported across ranks; leave it {default}")
        return given

    return bind


def with_group(plain: Callable[..., Result]) -> Callable[[_Run], Callable[..., Result]]:
    """Makes a function with the parameters of `plain` and `group`, from one that takes a dict."""
    signature, bind = inspect.signature(plain), arguments_of(plain)

    def decorate(run: _Run) -> Callable[..., Result]:
        @functools.wraps(run, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def function(*args: Any, group: ProcessGroup | None = None, **kwargs: Any) -> Result:
            return run(bind(*args, **kwargs), group)

        group = inspect.signature(function, follow_wrapped=False).parameters["group"]
        vars(function)["__signature__"] = signature.replace(
            parameters=[*signature.parameters.values(), group]
        )
        return function

    return decorate


def tensors_of(op: Op, given: Mapping[str, Any]) -> list[Any]:
    """In the signature's order. `given` goes by the signature's names, or else by the caller's."""
    return [given[x.name] if x.name in given else given.get(x.label) for x in op.signature.tensors]


def check_tensors(op: Op, given: Mapping[str, Any]) -> None:
    """Refuse the kinds, dtypes and shapes that the plain call on these tensors would."""
    tensors = tensors_of(op, given)
    op.inspect(tensors, trains=True)
    if boundary.wants_gradient(tensors):
        for name in "output", "output_state":
            if given[name] is not None:
                raise ValueError(f"an input requires grad, so {name} must be None; {FOR_INFERENCE}")
    if not is_dynamo_compiling():
        checks.check_formats(op.signature, tensors)
        declared = zip(op.signature.tensors, tensors, strict=True)
        checks.measure(op.signature, {x.name: t.shape for x, t in declared if t is not None})


def by_sequence(flags: Tensor, chosen: Tensor, otherwise: Tensor | float | None) -> Tensor:
    """States, chosen by a flag for each sequence. What is not chosen may hold NaN.

    `otherwise` is None if the other sequences' states are never read.
    """
    if otherwise is None:
        return chosen.expand(flags.shape[0], *chosen.shape[1:])
    return torch.where(flags.view(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)
