"""The boundary with torch: which tensors a kernel may read, and when torch must see the call.

A tensor is plain, and goes to the launcher; or it is one of the few kinds that the registered
operator is known to serve; or it is refused. So a wrapper that nobody has thought of is safe.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch._C import DispatchKey, _functorch, _is_tracing, _len_torch_dispatch_stack
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from flashinfer_like._core.layout import Layout

_DISPATCHED = ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")


def is_traced() -> bool:
    """Whether something records or transforms torch's operators, and would miss a bare launch."""
    if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing():
        return True
    # Tracing before the dispatcher shows only in a function mode, which is quicker to ask about.
    return _C._are_functorch_transforms_active() or (
        _C._is_torch_function_mode_enabled()
        and _C._dispatch_tls_is_dispatch_key_included(DispatchKey.PreDispatch)
    )


def wants_gradient(tensors: Sequence[Any]) -> bool:
    """Whether autograd would record a call on these. Any of them may be None."""
    return torch.is_grad_enabled() and any(
        isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors
    )


def awaited(tensor: Any) -> Any:
    """For the result of a collective, the plain tensor once it has arrived."""
    return tensor.wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


def is_plain(name: str, tensor: object) -> bool:
    """True if its memory holds its elements, False if it needs the operator. Otherwise raises."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
    if is_dynamo_compiling():
        return False
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested; it must be a dense tensor")
    if _functorch.is_batchedtensor(tensor) or _functorch.is_gradtrackingtensor(tensor):
        raise TypeError(f"{name} is wrapped by vmap, grad or jvp; torch.func's are not supported")
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} has a tangent; forward-mode differentiation is not supported")
    kind = type(tensor)
    if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        if kind.__name__ in _DISPATCHED and kind.__module__.startswith("torch."):
            return False
        raise TypeError(
            f"{name} is a {kind.__name__}; it must be a plain tensor, so unwrap it first, as "
            "to_local() does for a DTensor"
        )
    if tensor.is_meta or torch._is_functional_tensor(tensor) or _is_tracing():
        return False
    if (tensor.is_cpu or tensor.is_cuda) and tensor.numel():
        start, needed = tensor.storage_offset() * tensor.itemsize, Layout.of(tensor).span()
        held = 0 if tensor.data_ptr() == start else tensor.untyped_storage().nbytes()
        if held < start + needed:
            raise ValueError(
                f"{name} needs {start + needed} bytes of storage, and has {held}; "
                "it has been freed or resized"
            )
    return True


def below_transform(
    run: Callable[..., Sequence[Any]], tensors: Sequence[Any], written: Sequence[int], *others: Any
) -> Sequence[Any]:
    """Run beneath the innermost transform of torch.func. Only `functionalize` can have wrapped an
    argument, and it knows no operator that writes: so write its values in place, then tell it."""
    interpreter = retrieve_current_functorch_interpreter()
    if interpreter.key() != _functorch.TransformType.Functionalize:
        with interpreter.lower():
            return run(tensors, *others)
    functional: Any = FunctorchFunctionalizeAPI(interpreter)  # type: ignore[arg-type]
    values = functional.unwrap_tensors((tuple(tensors), *others))
    with interpreter.lower():
        done = list(run(*values))
    for index in written:
        if (given := tensors[index]) is not None and torch._is_functional_tensor(given):
            given.copy_(functional.wrap_tensors(done[index]))
    return [functional.wrap_tensors(done[i]) if x is None else x for i, x in enumerate(tensors)]
