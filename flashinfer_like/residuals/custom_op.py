"""The passes as registered operators, which is how autograd and `torch.compile` see them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.residuals import passes


def _register(
    forward: Callable[..., Any], backward: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    """`backward` takes `forward`'s tensors, its results' gradients and eps."""

    def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:-1])
        ctx.eps = inputs[-1]

    def differentiate(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *backward_op(*ctx.saved_tensors, *grads, ctx.eps), None

    def fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
        count = len(backward_op._schema.returns)
        return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[:count])

    backward_op = _define(backward, fake_backward)
    torch.library.register_autograd(backward_op, _refuse_second_derivative)
    forward_op = _define(forward, fake)
    torch.library.register_autograd(forward_op, differentiate, setup_context=save_inputs)
    return forward_op


def _define(function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    short_name = f"residuals_{function.__name__}"
    name = f"flashinfer_like::{short_name}"
    schema = torch.library.infer_schema(function, mutates_args=())
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "default", function)
    torch.library.register_fake(name, fake)
    return getattr(torch.ops.flashinfer_like, short_name).default


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise RuntimeError("attention residuals have no second derivative")


def _fake_attend(blocks: Tensor, queries: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    shape = (queries.shape[0], *blocks.shape[1:])
    return blocks.new_empty(shape), blocks.new_empty(shape[:2], dtype=torch.float32)


def _fake_merge(blocks: Tensor, *others: Any) -> Tensor:
    return blocks.new_empty(blocks.shape)


attend = _register(passes.attend, passes.attend_backward, _fake_attend)
merge = _register(passes.merge, passes.merge_backward, _fake_merge)
