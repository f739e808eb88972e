"""Joins an operation to its backward pass, which is another operation.

They meet by name. The backward pass may take any tensor `x` of the forward's, and `grad_x` of each
result. It has `grad_x` as a result for each input that gets a gradient. The options are the same.
"""

from typing import Any

import torch

from flashinfer_like._core.boundary import is_traced, wants_gradient
from flashinfer_like._core.call import Values
from flashinfer_like._core.op import FOR_INFERENCE, Op


def resolve_negation(tensors: Values, options: Values) -> tuple[Values, Values] | None:
    """An `adapt` for a backward pass: autograd may hand over a lazily negated gradient."""
    if not any(x is not None and x.is_neg() for x in tensors):
        return None
    return [None if x is None else x.resolve_neg() for x in tensors], options


class Differentiable:
    """`run` is the forward's, but spares an eager training call the dispatcher."""

    def __init__(self, forward: Op, backward: Op) -> None:
        self.forward, self.backward = forward, backward
        forward.differentiable = backward.differentiable = True
        self._names = [tensor.name for tensor in forward.signature.tensors]
        self._taken = [backward.signature.tensors[index].name for index in backward.operator.passed]
        self._saved = [index for index, name in enumerate(self._names) if name in self._taken]

        def save(ctx: Any, inputs: Values, output: Any) -> None:
            tensors, options, *_ = forward.operator.unpack(inputs)
            made = output if isinstance(output, tuple) else (output,)
            for index, result in zip(forward.operator.returned, made, strict=True):
                tensors[index] = result
            self._save(ctx, tensors, options)
            ctx.others = len(inputs) - len(forward.operator.passed)

        def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            found = self._gradients(ctx, grads)
            return *(found[index] for index in forward.operator.passed), *[None] * ctx.others

        torch.library.register_autograd(
            forward.operator.overload, differentiate, setup_context=save
        )
        torch.library.register_autograd(backward.operator.overload, _refuse_second_derivative)

    def run(self, tensors: Values, options: Values, *hints: Any) -> tuple[torch.Tensor, ...]:
        """Return the results. The tensors must have passed `boundary.is_plain`."""
        if wants_gradient(tensors) and not is_traced():
            results = _Function.apply(self, options, hints, *tensors)  # type: ignore[no-untyped-call]
            return tuple(results)
        done = self.forward.run(tensors, options, *hints)
        return tuple([done[index] for index in self.forward.operator.returned])

    def train(self, tracked: str, tensors: Values, options: Values, *hints: Any) -> Values:
        """The `train` of an operation that has these tensors, and may write the caller's."""
        for declared, tensor in zip(self.forward.signature.tensors, tensors, strict=True):
            if tensor is not None and declared.access in ("result", "unused"):
                raise ValueError(
                    f"{tracked} requires grad, so {declared.label} must be None: a training call "
                    f"returns new tensors, and takes no slots or checkpoints; {FOR_INFERENCE}"
                )
        done, results = list(tensors), self.run(tensors, options, *hints)
        for index, result in zip(self.forward.operator.returned, results, strict=True):
            done[index] = result
        return done

    def _save(self, ctx: Any, tensors: Values, options: Values) -> None:
        ctx.save_for_backward(*(tensors[index] for index in self._saved))
        ctx.options, ctx.given = options, [x is not None for x in tensors]

    def _gradients(self, ctx: Any, grads: Values) -> list[Any]:
        known = dict(zip((self._names[i] for i in self._saved), ctx.saved_tensors, strict=True))
        signature = self.forward.signature
        options = {x.name: value for x, value in zip(signature.options, ctx.options, strict=True)}
        # An operator returns an empty tensor for a result that it does not make.
        for index, grad in zip(self.forward.operator.returned, grads, strict=True):
            if signature.tensors[index].is_allocated((), options):
                known[f"grad_{self._names[index]}"] = grad
        declared = self.backward.signature.tensors
        done = self.backward.run([known.get(x.name) for x in declared], ctx.options)
        found = {declared[index].name: done[index] for index in self.backward.operator.returned}
        given = zip(self._names, ctx.given, strict=True)
        return [found.get(f"grad_{name}") if present else None for name, present in given]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, joined: Differentiable, options: Values, hints: Values, *tensors: Any
    ) -> Any:
        done = joined.forward.run(tensors, options, *hints)
        joined._save(ctx, done, options)
        ctx.joined = joined
        return tuple([done[index] for index in joined.forward.operator.returned])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, None, *ctx.joined._gradients(ctx, grads)


def _refuse_second_derivative(ctx: Any, *grads: Any) -> None:
    raise RuntimeError("the operations of flashinfer_like have no second derivative")
