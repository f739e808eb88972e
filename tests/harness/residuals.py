"""The problems posed to the kernels, and the check of their results and gradients."""

import contextlib
import functools
from typing import NamedTuple

import pytest
import torch

from flashinfer_like.attention_residuals import attend_blocks, merge_partial
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals import reference
from flashinfer_like.residuals.signatures import MODULE
from harness.targets import Target, intercepted, poison

EVERY_DTYPE = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32], ids=["bf16", "fp16", "fp32"]
)
PHASES = pytest.mark.parametrize("phase", ["attend", "merge"])
# Relative L2 error, by the result's dtype. A 16-bit result is rounded once, by at most this much.
TOLERANCES = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 1e-5}
_GUARD = 64  # elements
_ALLOCATED = [i for i, x in enumerate(MODULE.tensors) if x.written] + [len(MODULE.tensors)]


class Problem(NamedTuple):
    function: object
    exact: object
    inputs: list
    grads: list

    def run(self, eps=1e-6):
        """The results, then the inputs' gradients."""
        with guarded_allocations():
            function = functools.partial(self.function, eps=eps)
            return reference.with_gradients(function, self.inputs, self.grads)

    def expected(self, eps=1e-6):
        wide = ([tensor.double() for tensor in group] for group in (self.inputs, self.grads))
        return reference.with_gradients(functools.partial(self.exact, eps=eps), *wide)

    def verify(self, eps=1e-6, found=None):
        found = self.run(eps) if found is None else found
        likes = [*self.grads, *self.inputs]
        for index, (x, y, like) in enumerate(zip(found, self.expected(eps), likes, strict=True)):
            assert (x.shape, x.dtype) == (like.shape, like.dtype), index
            assert relative_error(x, y) <= TOLERANCES[x.dtype], index
        return found


@contextlib.contextmanager
def guarded_allocations():
    """Poisons each result and workspace, and checks canaries around them."""
    launches = []

    def guarded(launch, *arguments):
        results = {i: arguments[i] for i in _ALLOCATED if arguments[i] is not None}
        buffers = {i: poison(x.new_empty(x.numel() + 2 * _GUARD)) for i, x in results.items()}
        inner = {i: buffers[i][_GUARD:-_GUARD].view(x.shape) for i, x in results.items()}
        launch(*(inner.get(i, x) for i, x in enumerate(arguments)))
        launches.append(launch)
        for i, buffer in buffers.items():
            assert buffer[:_GUARD].isnan().all() and buffer[-_GUARD:].isnan().all()
            results[i].copy_(inner[i])

    with intercepted(guarded):
        yield
    assert launches


class ResidualsTarget(Target):
    def problem(self, phase, tokens=None, width=264, dtype=torch.bfloat16, sources=3, queries=2):
        """Logits spread by 2, and rows of unequal norms, so that neither hides a mistake."""
        tokens = self.pick((53,), model=(7,), cuda=(3001,)) if tokens is None else tokens

        def rows(*count):
            scales = 0.5 + self.uniform(*count, *tokens, 1)
            return (self.normal(*count, *tokens, width) * scales).to(dtype)

        weights = (self.normal(queries, width) * 2 * width**-0.5).to(dtype)
        if phase == "merge":
            inputs = [rows(), weights[0], rows(), self.normal(*tokens)]
            return Problem(merge_partial, reference.merge_partial, inputs, [rows()])
        grads = [rows(queries), self.normal(queries, *tokens) * width**0.5]
        return Problem(attend_blocks, reference.attend_blocks, [rows(sources), weights], grads)
