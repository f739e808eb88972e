"""The gradients of the delta rules, and their check against float64 autograd of the reference."""

import functools
import inspect

import torch

import flashinfer_like
from flashinfer_like import reference
from flashinfer_like._core import runtime
from flashinfer_like.kda.reference import gated_delta_rule2
from flashinfer_like.residuals.reference import with_gradients
from harness import kda, oracle
from harness.calls import as_tuple, mapped
from harness.kda import PER_TOKEN
from harness.targets import DirtyMemory, leave_the_quick_path

INPUTS = (*PER_TOKEN, "initial_state", "A_log", "dt_bias")
HOPPER_ROUTES = ("cuda", "cuda-plain", "cuda-cut")
PORTABLE_ROUTES = ("cuda-portable", "cuda-portable-cut", "cuda-portable-old-either")
# One of each rule, for the passes by mma.sync.
WINDOW_MODELS = ("model-portable-old-either", "model-either-kda", "model-old-either-gdn2")
_REAL_LAUNCHER = runtime.launcher
_PREFILL = flashinfer_like.chunk_gated_delta_rule
_REFERENCE_TAKES = inspect.signature(reference.gated_delta_rule).parameters


def by_channel(*names):
    """These targets for KDA, and for GDN-2."""
    return tuple(f"{name}-{rule}" for name in names for rule in ("kda", "gdn2"))


def every_rule(*names):
    return (*names, *by_channel(*names))


def per_token(problem):
    return [name for name in PER_TOKEN if problem.get(name) is not None]


def prefill(**problem):
    """The problem's own rule. Those with per-channel gates have the key "lower_bound"."""
    return (kda.function_for(problem) if "lower_bound" in problem else _PREFILL)(**problem)


def posed(target, lengths, heads=None, dtype=None, padding=0, sizes=(24, 40), raw=False, gpu=None):
    """Keywords for a training call. `raw` turns every fused option on.

    `sizes` are the CPU's head sizes, and `gpu` those of the others.
    """
    heads = heads or target.pick((2, 4), model=(1, 2))
    dtype = dtype or target.pick(torch.bfloat16, cpu=torch.float32)
    shape = {"dtype": dtype, "padding": padding, "sizes": target.pick(gpu or (128, 128), cpu=sizes)}
    if target.rule == "gdn":
        problem = target.problem(lengths, heads, **shape) | target.route
    else:
        problem = target.problem(target.rule, lengths, heads, **shape) | {"use_cp": "auto"}
        problem |= target.route | {"lower_bound": None}
    del problem["output"], problem["output_state"]
    if raw:
        problem |= target.raw_gates(problem)
        # From a head that remembers a thousand tokens to one that keeps about e^-8 of each.
        ends = (-7, 2.3) if target.rule == "gdn" else (-1, 1.5)  # The biases spread the channels.
        problem["A_log"] = torch.linspace(*ends, max(heads), device=target.device)
    return problem


def random_grads(target, problem):
    """Gradients for the call's results."""
    with torch.no_grad():
        results = as_tuple(prefill(**problem))
    return [_like(target, x) for x in results]


def _like(target, tensor):
    drawn = tensor.dtype if tensor.itemsize > 1 else torch.float32  # torch draws no fp8
    return target.normal(*tensor.shape, dtype=drawn).to(tensor.dtype)


def differentiate(problem, grads, function=prefill):
    """The gradient of each floating input, by name."""
    names = [name for name in INPUTS if problem.get(name) is not None]

    def call(*inputs):
        return function(**problem | dict(zip(names, inputs, strict=True)))

    with DirtyMemory():
        found = with_gradients(call, [problem[name] for name in names], grads)
    return dict(zip(names, found[len(grads) :], strict=True))


def in_float64(*arguments, **options):
    """The reference with the call's own signature, and autograd left on."""
    if "lower_bound" in options:
        return kda.solve(options, inspect.unwrap(gated_delta_rule2))
    given = inspect.signature(_PREFILL).bind(*arguments, **options).arguments
    recurrence = inspect.unwrap(reference.gated_delta_rule)
    return recurrence(**{name: given[name] for name in given if name in _REFERENCE_TAKES})


def assert_same_bits(found, expected):
    oracle.assert_same_bits(*([x.contiguous() for x in y.values()] for y in (found, expected)))


def in_float32(problem, grads):
    """By the CPU's backward pass, which is held to float64 and is far quicker."""
    wide = mapped(problem, lambda x: (x.float() if x.is_floating_point() else x).cpu())
    with runtime.steered(_REAL_LAUNCHER, arch="cpu", processors=4):  # not the target's
        found = differentiate(wide, [grad.float().cpu() for grad in grads])
    return {name: grad.to(problem["q"].device).double() for name, grad in found.items()}


def exact(problem, grads):
    """The same in float64, but for a GPU's long calls."""
    if problem["q"].is_cuda and len(problem["q"]) > 1000:
        return in_float32(problem, grads)
    wide = {name: problem[name].double() for name in INPUTS if problem.get(name) is not None}
    linear = problem.get("gate_domain") != "log" and not problem.get("use_gate_in_kernel")
    if linear and "g" in wide and "lower_bound" not in problem:
        wide["g"] = wide["g"].clamp(min=1e-100)  # The reference takes its logarithm.

    def solve(**given):
        if given.get("has_initial_state") is not None and "initial_state" in wide:
            wanted = given["has_initial_state"].view(-1, 1, 1, 1)
            given["initial_state"] = given["initial_state"].where(wanted, 0)
        results = in_float64(**given)
        # Autograd wants every result to depend on every input, even where there are no tokens.
        nothing = sum(given[name][:0].sum() for name in wide)
        return [result + nothing for result in results[: len(grads)]]

    return differentiate(problem | wide, [grad.double() for grad in grads], solve)


def verify(target, problem, grads=None, function=prefill, times=1):
    """Check every gradient, for each sequence and head on its own. Returns them.

    The arithmetic may err `times` the usual amount, and rounding a gradient adds its own.
    """
    grads = random_grads(target, problem) if grads is None else grads
    leave_the_quick_path()
    found, expected = differentiate(problem, grads, function), exact(problem, grads)
    dtype, offsets = problem["q"].dtype, _offsets(problem)
    # On tensor cores a gradient is rounded in three kernels, where an output is in one.
    tolerance = times * target.pick(2, cpu=1) * target.tolerance(dtype)
    # A GPU's calls have hundreds of the short sums below, and six draws would misjudge one.
    draws, solve = target.pick(6, cuda=24), target.pick(in_float32, cpu=exact)
    others = functools.cache(
        lambda: [solve(problem, [_like(target, x) for x in grads]) for _ in range(draws)]
    )
    for name, grad in found.items():
        assert (grad.shape, grad.dtype) == (problem[name].shape, problem[name].dtype)
        if name in PER_TOKEN:
            outside = torch.cat([grad[: offsets[0]], grad[offsets[-1] :]])
            assert not outside.any(), f"{name} has a gradient outside every sequence"
        # Below a format's normal numbers, errors are absolute.
        formats = [grad.dtype, target.pick(dtype, cpu=grad.dtype)]
        least = max(1e-30, *(torch.finfo(x).smallest_normal for x in formats))
        wrong = _squares(name, grad.double() - expected[name], offsets)
        right = _squares(name, expected[name].abs() + least, offsets)
        allowed = tolerance + torch.finfo(grad.dtype).eps / 2
        if not (wrong <= allowed**2 * right).all():
            # A sum of a few large terms may cancel by chance, and its rounding errors do not. Its
            # usual size shows with other gradients for the results, in which it is linear.
            usual = sum(_squares(name, other[name], offsets) for other in others()) / len(others())
            right = right.maximum(usual)
        error = (wrong / right).sqrt()
        assert (error <= allowed).all(), f"the gradient of {name} errs by {_worst(error)}"
    return found


def _worst(errors):
    place = torch.unravel_index(errors.nan_to_num(torch.inf).argmax(), errors.shape)
    return f"{errors[place]:.2e} at {list(map(int, place))} of {list(errors.shape)}"


def _offsets(problem):
    tokens, offsets = len(problem["q"]), problem.get("cu_seqlens")
    offsets = torch.tensor([0, tokens]) if offsets is None else offsets.long().cpu()
    return offsets.clamp(0, tokens).cummax(0).values


def _squares(name, values, offsets):
    """Summed for each head, and for each sequence that has any. A gate's channels stay apart."""
    squares = values.square()
    if name not in PER_TOKEN:
        return squares.sum((2, 3)) if name == "initial_state" else squares
    lengths = offsets.diff().to(values.device)
    rows = torch.atleast_3d(squares[offsets[0] : offsets[-1]])
    rows = rows.flatten(1) if name == "g" else rows.sum(2)
    sums = rows.new_zeros(len(lengths), rows.shape[1])
    return sums.index_add(0, torch.repeat_interleave(lengths), rows)[lengths > 0]
