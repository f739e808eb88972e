"""From a plan and the caller's tensors to a launch: allocations and staging copies."""

import torch
from torch._C import _increment_version

from flashinfer_like._core.call import Call, Values
from flashinfer_like._core.host_offsets import Summary


class Launch:
    """A launcher with all its arguments. `tensors` are the caller's, with the results filled in."""

    def __init__(
        self, call: Call, tensors: Values, hint: int | None, offsets: Summary | None
    ) -> None:
        self.call = call
        self.plan = plan = call.plan(tensors, hint, offsets)
        self.tensors, first = plan.fill(tensors), tensors[0]
        self.arguments = arguments = [*self.tensors, *plan.numbers]
        if call.signature.workspace:
            size, dtype = plan.workspace, call.workspace_dtype
            arguments.insert(len(tensors), first.new_empty(size, dtype=dtype) if size else None)
        self.written = [arguments[i] for i in call.written if arguments[i] is not None]
        self.staged = call.staged(tensors)
        for index, dtype in self.staged.items():
            arguments[index] = tensors[index].new_empty(tensors[index].shape, dtype=dtype)

    def run(self) -> Values:
        """Launch on the current stream, and return `tensors`."""
        if self.staged:
            self.copy(inward=True)
        self.plan.launcher(*self.arguments)
        if self.staged:
            self.copy(inward=False)
        _increment_version(self.written)
        return self.tensors

    @torch.inference_mode()
    def copy(self, inward: bool) -> None:
        """Fill the staging copies, or write them back."""
        for index in self.staged:
            access = self.call.signature.tensors[index].access
            if inward and access != "out":
                self.arguments[index].copy_(self.tensors[index])
            elif not inward and access != "in":
                self.tensors[index].copy_(self.arguments[index])
