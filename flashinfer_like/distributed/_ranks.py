"""A process group, and the collectives on it."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from flashinfer_like.carry.passes import Slice
from flashinfer_like.distributed._calls import Given, by_sequence

_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # its older name


class Ranks(NamedTuple):
    group: dist.ProcessGroup | None
    own: int
    size: int

    def gather(self, part: Tensor) -> Tensor:
        """Every rank's, along a new first axis."""
        whole = part.new_empty(self.size * part.shape[0], *part.shape[1:])
        _all_gather(whole, part.contiguous(), group=self.group)
        return whole.view(self.size, *part.shape)

    def sum(self, part: Tensor) -> Tensor:
        total = part.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=self.group)
        return total


def ranks_of(group: object) -> Ranks:
    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError("there is no process group; call torch.distributed.init_process_group")
    if group is dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("group does not hold this process; only its members may make the call")
    if not (group is None or isinstance(group, dist.ProcessGroup)):
        raise TypeError(
            f"group is a {type(group).__name__}; it must be a ProcessGroup, as a DeviceMesh's "
            "get_group() gives"
        )
    return Ranks(group, dist.get_rank(group), dist.get_world_size(group))


class Gathered(torch.autograd.Function):
    """`Ranks.gather`, for a part so small that all ranks may sum the whole gradient."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        return ranks.gather(part)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.ranks.sum(grad)[ctx.ranks.own], None


class _Whole(torch.autograd.Function):
    """The output passes through, so that a rank which uses only that still joins the sum."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, states: Tensor, ranks: Ranks) -> Any:
        ctx.ranks = ranks
        return output.detach(), ranks.sum(states)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, grad_states: Tensor) -> Any:
        return grad_output, ctx.ranks.sum(grad_states), None


def with_final_states(
    result: tuple[Tensor, Tensor], dtype: torch.dtype, given: Given, own: Slice, ranks: Ranks
) -> Tensor | tuple[Tensor, Tensor]:
    """The call's result, given the states in which the sequences leave this rank."""
    output, states = result
    whole, states = _Whole.apply(output, by_sequence(own.ends, states, 0), ranks)  # type: ignore[no-untyped-call]
    output = output if given["output"] is not None else whole
    if (buffer := given["output_state"]) is None:
        states = states.to(dtype)
    else:  # As in one process, an empty sequence leaves its row as it is.
        states = buffer.copy_(by_sequence(own.has_tokens, states.float(), buffer.float()))
    return (output, states) if given["output_final_state"] else output
