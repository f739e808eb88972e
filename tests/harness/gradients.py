"""The gradients of GDN prefill, and their check against float64 autograd of the reference."""

import inspect

import torch

import flashinfer_like
from flashinfer_like import reference
from flashinfer_like.residuals.reference import with_gradients
from harness.calls import as_tuple
from harness.oracle import PER_TOKEN
from harness.targets import DirtyMemory

INPUTS = (*PER_TOKEN, "initial_state", "A_log", "dt_bias")
TOLERANCE = 1e-4  # for the arithmetic, as in the forward pass. Rounding a gradient adds its own.
_differentiable_reference = inspect.unwrap(reference.gated_delta_rule)  # without its no_grad
_REFERENCE_TAKES = inspect.signature(reference.gated_delta_rule).parameters


def posed(target, lengths, heads=(2, 4), dtype=torch.float32, padding=0, sizes=(24, 40), raw=False):
    """Keywords for a training call. With `raw`, every fused option is on."""
    problem = target.problem(lengths, heads, dtype, padding, sizes)
    del problem["output"], problem["output_state"]
    if raw:
        problem |= target.raw_gates(problem)
        # From a head that remembers a thousand tokens to one that keeps about e^-8 of each.
        problem["A_log"] = torch.linspace(-7, 2.3, max(heads), device=target.device)
    return problem


def random_grads(target, problem):
    """Gradients for the call's results."""
    with torch.no_grad():
        results = as_tuple(flashinfer_like.chunk_gated_delta_rule(**problem))
    return [target.normal(*x.shape, dtype=x.dtype) for x in results]


def differentiate(problem, grads, function=flashinfer_like.chunk_gated_delta_rule):
    """The gradient of each floating input, by name."""
    names = [name for name in INPUTS if problem.get(name) is not None]

    def call(*inputs):
        return function(**problem | dict(zip(names, inputs, strict=True)))

    with DirtyMemory():
        found = with_gradients(call, [problem[name] for name in names], grads)
    return dict(zip(names, found[len(grads) :], strict=True))


def exact(problem, grads):
    """The same in float64."""
    wide = {name: problem[name].double() for name in INPUTS if problem.get(name) is not None}
    linear = problem.get("gate_domain") != "log" and not problem.get("use_gate_in_kernel")
    if linear and "g" in wide:
        wide["g"] = wide["g"].clamp(min=1e-100)  # The reference takes its logarithm.

    def solve(**given):
        if given.get("has_initial_state") is not None and "initial_state" in wide:
            wanted = given["has_initial_state"].view(-1, 1, 1, 1)
            given["initial_state"] = given["initial_state"].where(wanted, 0)
        results = _differentiable_reference(**{n: given[n] for n in given if n in _REFERENCE_TAKES})
        # Autograd wants every result to depend on every input, even where there are no tokens.
        nothing = sum(given[name][:0].sum() for name in wide)
        return [result + nothing for result in results[: len(grads)]]

    return differentiate(problem | wide, [grad.double() for grad in grads], solve)


def verify(target, problem, grads=None, function=flashinfer_like.chunk_gated_delta_rule):
    """Check every gradient, for each head on its own. Returns them."""
    grads = random_grads(target, problem) if grads is None else grads
    found, expected = differentiate(problem, grads, function), exact(problem, grads)
    tokens, offsets = len(problem["q"]), problem.get("cu_seqlens")
    offsets = torch.tensor([0, tokens]) if offsets is None else offsets.long().cpu()
    offsets = offsets.clamp(0, tokens).cummax(0).values
    for name, grad in found.items():
        assert (grad.shape, grad.dtype) == (problem[name].shape, problem[name].dtype)
        wrong, right = (grad.double() - expected[name]).square(), expected[name].square()
        # Below a format's normal numbers, errors are absolute.
        right = right + max(torch.finfo(grad.dtype).smallest_normal, 1e-30) ** 2
        if name in PER_TOKEN:
            outside = torch.cat([grad[: offsets[0]], grad[offsets[-1] :]])
            assert not outside.any(), f"{name} has a gradient outside every sequence"
            wrong, right = _by_sequence(wrong, right, offsets)
        elif name == "initial_state":
            wrong, right = wrong.sum((2, 3)), right.sum((2, 3))
        else:  # A sum over the tokens may cancel, so it is held to the size of its head's terms.
            right = right.maximum(expected["g"].square().sum(0))
        error = (wrong / right).sqrt()
        allowed = TOLERANCE + torch.finfo(grad.dtype).eps / 2
        assert (error <= allowed).all(), f"the gradient of {name} errs by {error}"
    return found


def _by_sequence(wrong, right, offsets):
    """Sum squares for each sequence and head. One of a few tokens may cancel by chance, so none
    counts as less than a tenth of its head's usual size."""
    lengths = offsets.diff().to(wrong.device)
    owner, sums = torch.repeat_interleave(lengths), []
    for squares in (wrong, right):
        rows = torch.atleast_3d(squares[offsets[0] : offsets[-1]]).sum(2)
        sums.append(rows.new_zeros(len(lengths), rows.shape[1]).index_add(0, owner, rows))
    usual = sums[1].sum(0) / max(len(owner), 1)
    return sums[0][lengths > 0], sums[1].maximum(usual / 100)[lengths > 0]
