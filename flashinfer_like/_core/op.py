"""Runs an operation: the one path from a public function to a launcher."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from flashinfer_like._core import boundary, checks
from flashinfer_like._core.bindings import Bindings
from flashinfer_like._core.boundary import is_traced
from flashinfer_like._core.call import Call, Planner, Values
from flashinfer_like._core.host_offsets import HostOffsets, Summary, summarise
from flashinfer_like._core.launch import Launch
from flashinfer_like._core.operators import Operator
from flashinfer_like._core.signature import Signature
from flashinfer_like.jit.settings import check_mode

FOR_INFERENCE = "for inference, use torch.no_grad() or torch.inference_mode(), or detach the tensor"


class Op:
    """An operation: its signature, and the few things that cannot be derived from it.

    Args:
        check: Applies its own rules to a call that fits the signature, and returns the scalars.
        plan: Asks `dispatch`. Rules that depend on the lengths belong here.
        check_contents: For check mode. It takes the call, the tensors by name and the host offsets.
        adapt: Runs first. It may return other tensors and options, to be run instead.
        train: Runs instead when a tensor requires grad. It takes that one's name, then what `run`
            does. Only a call that has left the quick path looks for it.
    """

    def __init__(
        self,
        signature: Signature,
        *,
        check: Callable[[Call], tuple[Any, ...]],
        plan: Planner,
        check_contents: Callable[[Call, Mapping[str, Any], HostOffsets | None], None] | None = None,
        adapt: Callable[[Values, Values], tuple[Values, Values] | None] | None = None,
        train: Callable[[str, Values, Values, Any, Any], Values] | None = None,
    ) -> None:
        self.signature, self._train = signature, train
        self._check, self._plan, self._contents, self._adapt = check, plan, check_contents, adapt
        self._bindings = Bindings(signature)
        self.operator = Operator(signature, self.run)
        self.differentiable = False  # See _core/autograd.py.
        self.checked_calls = 0  # that left the quick path

    def run(
        self,
        tensors: Values,
        options: Values,
        hint: int | None = None,
        offsets: HostOffsets | None = None,
        dispatched: bool = False,
    ) -> Values:
        """Return `tensors`, which is in the signature's order, with the results filled in."""
        failure = None
        if (dispatched or not is_traced()) and forward_ad._current_level < 0 and not check_mode():
            try:
                summary = None if offsets is None else summarise(offsets)
                if (done := self._bindings.repeat(tensors, options, hint, summary)) is not None:
                    return done
            except Exception as error:
                failure = error

        train = None if dispatched else self._train
        needs_operator = self.inspect(tensors, offsets, train is not None)
        values = options if is_dynamo_compiling() else self._checked_options(options, hint)
        if not is_dynamo_compiling() and _are_functorch_transforms_active():
            written = [index for index, x in enumerate(self.signature.tensors) if x.written]
            return boundary.below_transform(self.run, tensors, written, values, hint, offsets)
        if train and needs_operator and (tracked := self._tracked(tensors)):
            return train(tracked, tensors, values, hint, offsets)
        if not dispatched and (needs_operator or is_traced()):
            return self.operator.call(tensors, values, hint, offsets)
        if any(isinstance(option, torch.Tensor) for option in options):  # It must be no key.
            return self.run(tensors, values, hint, offsets, dispatched)
        if self._adapt and (adapted := self._adapt(tensors, values)):
            return self.run(*adapted, hint, offsets, dispatched)
        launch, summary = self.launch(tensors, values, hint, offsets)
        if failure is not None:  # Nothing is wrong with the arguments, and it may have launched.
            raise failure
        if check_mode():
            self.check_contents(launch, offsets)
        launch.run()
        self._bindings.keep(launch, tensors, options, hint, summary)
        return launch.tensors

    def inspect(
        self, tensors: Values, offsets: HostOffsets | None = None, trains: bool = False
    ) -> list[str]:
        """Refuse a tensor that nothing can serve. Returns those that need the operator."""
        found, grad = [], torch.is_grad_enabled()
        for declared, tensor in zip(self.signature.tensors, tensors, strict=True):
            if tensor is None and not declared.required:
                continue
            plain = boundary.is_plain(declared.label, tensor)
            if (tracked := grad and tensor.requires_grad) and not (trains or self.differentiable):
                raise ValueError(
                    f"{declared.label} requires grad, and this call has no backward; "
                    f"{FOR_INFERENCE}"
                )
            if tracked or not plain:
                found.append(declared.label)
        on_host = isinstance(offsets, torch.Tensor) and not offsets.is_meta
        if on_host and not boundary.is_plain("cu_seqlens_cpu", offsets):
            found.append("cu_seqlens_cpu")
        return found

    def launch(
        self, tensors: Values, options: Values, hint: int | None, offsets: HostOffsets | None
    ) -> tuple[Launch, Summary | None]:
        """Check, plan and allocate for plain tensors, and stop there."""
        self.checked_calls += 1
        summary = None if offsets is None else summarise(offsets)
        call = Call(self.signature, self._plan, tensors, self._checked_options(options, hint))
        call.scalars = self._check(call)
        return Launch(call, tensors, hint, summary), summary

    def check_contents(self, launch: Launch, offsets: HostOffsets | None) -> None:
        """Check mode. It synchronises, so nothing is checked during graph capture."""
        capturing = launch.tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()
        if self._contents and not capturing:
            names = (tensor.name for tensor in self.signature.tensors)
            self._contents(launch.call, dict(zip(names, launch.tensors, strict=True)), offsets)

    def _tracked(self, tensors: Values) -> str | None:
        """The name of the first tensor for which a gradient is wanted."""
        for declared, tensor in zip(self.signature.tensors, tensors, strict=True):
            if boundary.wants_gradient([tensor]):
                return declared.label
        return None

    def _checked_options(self, options: Values, hint: int | None) -> Values:
        checks.check_option(checks.MAX_SEQLEN, hint)
        return tuple(map(checks.check_option, self.signature.options, options))
