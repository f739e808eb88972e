"""A call that is checked, planned and allocated once, and then run many times."""

from typing import Generic, TypeVar

from torch import Tensor
from torch._C import _increment_version, _is_tracing, _TorchDispatchModeKey
from torch._ops import _get_dispatch_mode_pre_dispatch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from flashinfer_like._core import boundary, checks
from flashinfer_like._core.bindings import mask
from flashinfer_like._core.boundary import is_traced
from flashinfer_like._core.call import Values
from flashinfer_like._core.host_offsets import HostOffsets
from flashinfer_like._core.op import Op
from flashinfer_like.jit.settings import check_mode

Result = TypeVar("Result")


class Prepared(Generic[Result]):
    """It owns its results and its workspace, and refuses tensors that no longer fit the checks."""

    _result: Result  # A subclass picks it from `_launch.tensors`.

    def __init__(
        self,
        op: Op,
        tensors: Values,
        options: Values,
        hint: int | None,
        offsets: HostOffsets | None,
    ) -> None:
        _refuse_recording()
        if not op.inspect(tensors, offsets):
            checks.check_formats(op.signature, tensors)
            named = zip((x.label for x in op.signature.tensors), tensors, strict=True)
            wrapped = (
                name for name, x in named if x is not None and not boundary.is_plain(name, x)
            )
            raise TypeError(
                f"{next(wrapped, 'cu_seqlens_cpu')} is fake, on meta or wrapped; "
                "a prepared call needs plain tensors"
            )
        self._op, self._offsets = op, offsets
        self._launch = launch = op.launch(tensors, options, hint, offsets)[0]
        lent = {i: x for i, x in enumerate(launch.arguments) if isinstance(x, Tensor)}
        self._references = [to_dlpack(x) for x in lent.values()]  # They keep the handles valid.
        handles = [x._cdata for x in lent.values()]
        self._operands = (*handles, launch.arguments[0])
        bind = getattr(launch.plan.launcher, "bind", None)
        header = (mask(list(lent)), mask(launch.call.written), False, True)
        self._repeat = bind and bind(*header, *self._operands, 0, *launch.plan.numbers)

    def run(self) -> Result:
        """Launch on the current stream with the tensors' current contents. Allocates nothing."""
        launch = self._launch
        if launch.staged or check_mode() or is_traced() or forward_ad._current_level >= 0:
            _refuse_recording()
            self._refuse_unreadable()
            if check_mode():
                self._op.check_contents(launch, self._offsets)
            launch.copy(inward=True)
        if self._repeat is None:
            launch.plan.launcher(*launch.arguments)
        elif not self._repeat(*self._operands):
            self._refuse_unreadable()
            raise ValueError(
                "a tensor's shape, strides, dtype, alignment or overlap with another has changed "
                "since this call was prepared, as by set_ or resize_; prepare it again"
            )
        if launch.staged:
            launch.copy(inward=False)
        _increment_version(launch.written)
        return self._result

    def _refuse_unreadable(self) -> None:
        for declared, tensor in zip(self._op.signature.tensors, self._launch.tensors, strict=True):
            if tensor is not None:
                boundary.is_plain(declared.label, tensor)


def _refuse_recording() -> None:
    """A graph would not hold the launch. Modes that only watch, such as counters, do no harm."""
    modes = (
        *_get_current_dispatch_mode_stack(),
        _get_dispatch_mode_pre_dispatch(_TorchDispatchModeKey.PROXY),
    )
    if _is_tracing() or any(mode and mode.is_infra_mode() for mode in modes):
        raise ValueError("a prepared call cannot be traced or faked; call the function itself")
