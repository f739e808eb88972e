"""Layouts, autograd, compiled training and errors."""

import functools
import math
import re

import pytest
import torch
from torch.autograd import forward_ad

import flashinfer_like
from flashinfer_like.attention_residuals import attend_blocks, merge_partial
from flashinfer_like.residuals import passes, reference
from flashinfer_like.residuals.signatures import MODULE
from harness.residuals import PHASES, Problem
from harness.targets import intercepted, on, position

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def in_wider_rows(tensor, start):
    buffer = tensor.new_full((*tensor.shape[:-1], tensor.shape[-1] + 16), math.nan)
    return buffer[..., start : start + tensor.shape[-1]].copy_(tensor)


LAYOUTS = {
    "padded": lambda x: in_wider_rows(x, 8),
    "unaligned": lambda x: in_wider_rows(x, 1),
    "columns_apart": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "token_major": lambda x: x.movedim(0, -2).contiguous().movedim(-2, 0) if x.dim() > 2 else x,
    "negated": lambda x: torch._neg_view(-x),
}


@PHASES
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(target, phase, layout):
    problem = target.problem(phase, (2, 3))
    change = LAYOUTS[layout]
    inputs, grads = [*map(change, problem.inputs)], [*map(change, problem.grads)]
    wanted = reference.with_gradients(problem.function, problem.inputs, problem.grads)
    for _ in range(2):  # The second call may take the quick path.
        found = reference.with_gradients(problem.function, inputs, grads)
        assert all(map(torch.equal, found, wanted))
        with torch.inference_mode():
            result = problem.function(*inputs)
        assert torch.equal(result if phase == "merge" else result[0], wanted[0])


@PHASES
def test_a_repeated_call_reads_its_own_tensors(target, phase):
    for eps in (1e-6, 1e-6, 0.5):
        problem = target.problem(phase)
        function = functools.partial(problem.function, eps=eps)
        problem.verify(eps, reference.with_gradients(function, problem.inputs, problem.grads))


@pytest.mark.parametrize("result", [0, 1], ids=["out", "lse"])
def test_the_sum_of_one_result_as_the_loss(target, result):
    """Its gradient is broadcast, and the other result has none."""
    problem = target.problem("attend", dtype=torch.float32)
    Problem(
        lambda *tensors, eps: attend_blocks(*tensors, eps)[result],
        lambda *tensors, eps: reference.attend_blocks(*tensors, eps)[result],
        problem.inputs,
        [problem.inputs[0].new_ones(()).expand_as(problem.grads[result])],
    ).verify()


@on("cpu")
def test_autograd_rules(target):
    partial, query, out, lse = target.problem("merge", dtype=torch.float32).inputs
    merged = merge_partial(partial, query.requires_grad_(), out, lse).mul_(2)
    (gradient,) = torch.autograd.grad(merged.square().sum(), query, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()
    partial.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        merged.sum().backward()
    with forward_ad.dual_level(), pytest.raises(ValueError, match="out has a tangent"):
        merge_partial(partial, query.detach(), forward_ad.make_dual(out, out), lse)


def two_layers(blocks, queries, eps, functions=flashinfer_like.attention_residuals):
    out, lse = functions.attend_blocks(blocks, queries, eps)
    return functions.merge_partial(out[0].tanh(), queries[1], out[1], lse[1], eps)


@on("cpu", "cuda")
def test_one_compiled_graph_trains_at_every_length(target):
    torch.compiler.reset()
    compiler = target.pick("aot_eager", cuda="inductor")
    compiled = torch.compile(two_layers, fullgraph=True, dynamic=True, backend=compiler)
    for turn, tokens in enumerate([(5, 7), (6, 11)]):
        problem = target.problem("attend", tokens, dtype=torch.float32)
        inputs, grads = problem.inputs, [problem.grads[0][0]]
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            found = reference.with_gradients(lambda *x: compiled(*x, 1e-6), inputs, grads)
        exact = functools.partial(two_layers, functions=reference)
        Problem(None, exact, inputs, grads).verify(found=found)


@on("cpu")
def test_the_operators_are_registered_soundly(target):
    partial, query, out, lse = (x[None].requires_grad_() for x in target.problem("merge").inputs)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(
        passes.ATTEND.forward.operator.overload, (partial, query, 1e-6), test_utils=checks
    )
    torch.library.opcheck(
        passes.MERGE.forward.operator.overload, (partial, query, out, lse, 1e-6), test_utils=checks
    )


def zeros(*shape, dtype=torch.bfloat16, **options):
    return torch.zeros(shape, dtype=dtype, **options)


def call(function, **changes):
    if function is attend_blocks:
        arguments = {"blocks": zeros(3, 5, 16), "queries": zeros(2, 16)}
    else:
        arguments = {"partial": zeros(5, 16), "query": zeros(16), "out": zeros(5, 16)}
        arguments["lse"] = zeros(5, dtype=torch.float32)
    return function(**arguments | changes)


@pytest.mark.parametrize(
    ("function", "changes", "error", "message"),
    [
        (attend_blocks, {"blocks": [zeros(5, 16)]}, TypeError, "blocks is a list"),
        (attend_blocks, {"blocks": zeros(3, 5, 16).to_sparse()}, TypeError, "blocks is sparse"),
        (attend_blocks, {"blocks": zeros(3, 16).double()}, TypeError, "blocks has dtype"),
        (attend_blocks, {"blocks": zeros(16)}, ValueError, "must be [N, ..., D]"),
        (attend_blocks, {"blocks": zeros(0, 5, 16)}, ValueError, "blocks has 0 sources"),
        (attend_blocks, {"blocks": zeros(65, 16)}, ValueError, "blocks has 65 sources"),
        (attend_blocks, {"queries": zeros(2, 16).float()}, TypeError, "queries has dtype"),
        (attend_blocks, {"queries": zeros(2, 16, device="meta")}, ValueError, "queries is on meta"),
        (attend_blocks, {"queries": zeros(16)}, ValueError, "must be [Q, D=16]"),
        (attend_blocks, {"queries": zeros(2, 8)}, ValueError, "must be [Q, D=16]"),
        (attend_blocks, {"queries": zeros(0, 16)}, ValueError, "queries has 0 rows"),
        (attend_blocks, {"queries": zeros(129, 16)}, ValueError, "queries has 129 rows"),
        *(
            (attend_blocks, {"blocks": zeros(1, d), "queries": zeros(1, d)}, ValueError, f"D = {d}")
            for d in (0, 12, 8200)
        ),
        (attend_blocks, {"eps": None}, TypeError, "eps is a NoneType"),
        (attend_blocks, {"eps": -1e-6}, ValueError, "eps is -1e-06"),
        (merge_partial, {"eps": math.nan}, ValueError, "eps is nan"),
        (merge_partial, {"partial": zeros()}, ValueError, "partial has shape []"),
        (merge_partial, {"query": zeros(1, 16)}, ValueError, "query has shape [1, 16]"),
        (merge_partial, {"out": zeros(1, 5, 16)}, ValueError, "out has shape [1, 5, 16]"),
        (merge_partial, {"out": zeros(5, 16).half()}, TypeError, "out has dtype"),
        (merge_partial, {"lse": zeros(5, 1).float()}, ValueError, "lse has shape [5, 1]"),
        (merge_partial, {"lse": zeros(5)}, TypeError, "lse has dtype"),
        (merge_partial, {"lse": None}, TypeError, "lse is a NoneType"),
    ],
)
def test_a_mistake_is_named(function, changes, error, message):
    call(function)
    with pytest.raises(error, match=re.escape(message)):
        call(function, **changes)


@on("model")
@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (position(MODULE, "grad_queries"), None, "this pass needs grad_queries"),
        (
            position(MODULE, "queries"),
            zeros(1, 1024, dtype=torch.float16),
            "queries must be bfloat16",
        ),
        (
            position(MODULE, "workspace"),
            zeros(8, dtype=torch.float32),
            "the workspace has 8 floats",
        ),
        (-7, 1, "needs more than 1 warps"),
        (-6, 9, "cannot have 9 teams"),
        (-5, 0, "cannot have 0 stages"),
        (-3, 1, "the kernels for few rows cannot take this pass"),
        (-2, 0, "cannot have 0 blocks"),
        (-1, 16, "the plan counts on 16 bytes"),
    ],
)
def test_the_launcher_refuses_a_wrong_plan(target, index, value, message):
    def spoil(launch, *arguments):
        arguments = list(arguments)
        if arguments[position(MODULE, "grad_out")] is not None:
            arguments[index] = value
        launch(*arguments)

    with intercepted(spoil), pytest.raises(ValueError, match=message):
        target.problem("merge", (2,), 1024).run()
