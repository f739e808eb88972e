"""Ways to copy, change and observe a call's keywords, whatever the operation."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness import oracle
from harness.targets import poison


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def tensors(problem):
    return {name: x for name, x in problem.items() if isinstance(x, torch.Tensor)}


def mapped(problem, change):
    """Change every tensor. One that plays several parts, as a pool does, still plays them."""
    changed = {id(x): x for x in tensors(problem).values()}
    changed = {key: change(x) for key, x in changed.items()}
    return problem | {name: changed[id(x)] for name, x in tensors(problem).items()}


def replaced(problem, name, new):
    """Replace one tensor in all its parts."""
    return mapped(problem, lambda x: new if x is problem[name] else x)


def copied(problem):
    return mapped(problem, torch.clone)


def spaced(tensor):
    """The same values with gaps between them, which no kernel takes for its rows."""
    buffer = poison(tensor.new_empty(*tensor.shape, 2))
    return buffer[..., 0].copy_(tensor)


def needing_copies(problem):
    """The same problem, with rows and indices that the kernels cannot take as they are."""
    return mapped(problem, lambda x: x.short() if x.dtype == torch.int32 else spaced(x))


def outcome(function, problem):
    """Make the call. Returns copies of its results, and of every argument after it."""
    results = as_tuple(function(problem))
    return [x.clone() for x in (*results, *tensors(problem).values())]


@contextlib.contextmanager
def nothing_written(problem):
    buffers = [oracle.storage(x) for x in tensors(problem).values()]
    before = [buffer.clone() for buffer in buffers]
    yield
    assert all(map(torch.equal, buffers, before))


def refused(name):
    """Expect an error that is about this argument."""
    return pytest.raises((TypeError, ValueError), match=rf"^{name}\b")


def assert_passes_opcheck(step, forward, backward):
    """`step` must call just these two operators, which are checked on the arguments it gives."""
    seen = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "flashinfer_like":
                seen[operator] = args
            return operator(*args, **kwargs or {})

    with Recorder():
        step()
    forward, backward = (op.operator.overload for op in (forward, backward))
    assert list(seen) == [forward, backward]
    for operator, arguments in seen.items():
        leaves = [
            x.detach().requires_grad_(operator is forward and x.is_floating_point())
            if isinstance(x, torch.Tensor)
            else x
            for x in arguments
        ]
        assert set(torch.library.opcheck(operator, leaves).values()) == {"SUCCESS"}
