"""Values and every gradient against float64 autograd."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like._core import runtime
from flashinfer_like.attention_residuals import attend_blocks, merge_partial
from flashinfer_like.cli.bench.residuals import forced
from flashinfer_like.dispatch.residuals import IN_REGISTERS, Choice
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals import reference
from harness.residuals import EVERY_DTYPE, PHASES, TOLERANCES, Problem
from harness.targets import on


@EVERY_DTYPE
@PHASES
@pytest.mark.parametrize("width", [8, 72, 1024, 2056, 8192])
def test_each_dtype_and_width(target, phase, dtype, width):
    tokens = target.pick((37,), model=(27 if width < 100 else 3,), cuda=(2500,))
    target.problem(phase, tokens, width, dtype).verify()


@pytest.mark.parametrize(
    ("sources", "queries", "width", "dtype"),
    [
        (1, 1, 136, torch.float16),
        (8, 8, 1024, torch.bfloat16),
        (9, 1, 520, torch.float32),
        (2, 17, 200, torch.float16),
        (19, 11, 136, torch.float32),
        (64, 128, 24, torch.bfloat16),
        (9, 9, 7168, torch.bfloat16),  # Its backward pass cannot hold a token on the chip.
    ],
)
def test_any_number_of_sources_and_queries(target, sources, queries, width, dtype):
    tokens = target.pick((9,), model=(3,), cuda=(1100,))
    target.problem("attend", tokens, width, dtype, sources, queries).verify()


@on("cpu", "cuda")
def test_the_largest_call(target):
    target.problem("attend", (3,), 8192, torch.float32, 64, 128).verify()


@on("model", "cuda")
@pytest.mark.parametrize(
    ("phase", "choice"),
    [
        ("attend", Choice(1, 3, 0, 0)),
        ("attend", Choice(1, 2, 4, 1, blocks=2)),
        ("attend", Choice(3, 4, 1, 0)),
        ("attend", Choice(7, 1, 3, 1)),
        ("attend", Choice(2, 2, 0, 1)),
        ("merge", Choice(1, 5, 4, 0)),
        ("merge", Choice(3, 2, 1, 0, blocks=2)),
        ("merge", Choice(7, 2, 3, 0)),
    ],
    ids=str,
)
def test_every_kind_of_plan_gives_the_same_bits_each_time(target, phase, choice):
    """There are enough tokens for each team to go round its stages."""
    rounds = target.pick(2 * choice.teams * choice.blocks, cuda=1000)
    tokens = (rounds * (choice.stages + 1) + 1,)
    problem = target.problem(phase, tokens, 408, torch.float16, sources=9, queries=9)
    with forced(choice):
        first = problem.verify()
        for _ in range(target.pick(1, cuda=20)):
            assert all(map(torch.equal, problem.run(), first))


@on("model", "cuda")
@EVERY_DTYPE
@pytest.mark.parametrize(
    ("sources", "queries", "width", "warps", "stages"),
    [
        (1, 1, 1024, 1, 4),
        (2, 2, 1352, 2, 1),
        (1, 3, 760, 1, 2),
        (4, 4, 1280, 2, 2),
        (8, 1, 8, 1, 2),
        (3, 5, 1000, 2, 2),
        (2, 6, 1152, 3, 2),
        (5, 7, 200, 1, 3),
        (8, 8, 1024, 4, 1),
    ],
)
def test_the_kernels_for_few_rows(target, dtype, sources, queries, width, warps, stages):
    """Each count of queries and of a tile's rows, with full and ragged slices."""
    tokens = (target.pick(4, cuda=700) * stages + 1,)
    problem = target.problem("attend", tokens, width, dtype, sources, queries)

    def pick(choices):  # The forward pass has no such kernel for many queries.
        return Choice(warps, 2, stages, 1, few=int(any(choice.few == 1 for choice in choices)))

    with runtime.steered(pick=pick):
        first = problem.verify()
        for _ in range(target.pick(0, cuda=10)):
            assert all(map(torch.equal, problem.run(), first))


@on("model", "cuda")
@EVERY_DTYPE
@pytest.mark.parametrize(
    ("sources", "queries", "width"),
    [(1, 2, 1024), (2, 1, 2600), (3, 9, 520), (4, 2, 8), (5, 3, 760), (6, 1, 256), (7, 2, 1024),
     (8, 1, 2048)],
)  # fmt: skip
def test_the_kernels_that_hold_rows_in_registers(target, dtype, sources, queries, width):
    """Each count of sources, with full and ragged warps, and blocks that take several tokens."""
    problem = target.problem("attend", (target.pick(5, cuda=700),), width, dtype, sources, queries)
    picked = []

    def pick(choices):
        held = [choice._replace(blocks=1) for choice in choices if choice.few == IN_REGISTERS]
        picked.extend(held)
        return (held or choices)[0]

    with runtime.steered(pick=pick):
        problem.verify()
    assert picked


@settings(max_examples=12)
@given(
    phase=st.sampled_from(["attend", "merge"]),
    tokens=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    width=st.integers(1, 80).map(lambda n: 8 * n),
    counts=st.tuples(st.integers(1, 18), st.integers(1, 18)),
    eps=st.sampled_from([0.0, 1e-6, 0.5]),
)
def test_random_shapes(target, phase, tokens, width, counts, eps):
    target.problem(phase, (4, *tokens), width, torch.bfloat16, *counts).verify(eps)


@PHASES
def test_one_token_with_no_dimension_of_its_own(target, phase):
    target.problem(phase, ()).verify()


@PHASES
def test_no_tokens(target, phase):
    problem = target.problem(phase, (2, 0))
    found = problem.run()
    assert [x.shape for x in found] == [x.shape for x in (*problem.grads, *problem.inputs)]
    assert not found[len(problem.grads) + 1].any()


def test_both_phases_make_one_softmax(target):
    problem = target.problem("attend", dtype=torch.float32, sources=4, queries=1)

    def in_two_phases(blocks, queries, eps):
        out, lse = attend_blocks(blocks[:3], queries, eps)
        return merge_partial(blocks[3], queries[0], out[0], lse[0], eps)

    def at_once(blocks, queries, eps):
        return reference.attend_blocks(blocks, queries, eps)[0][0]

    Problem(in_two_phases, at_once, problem.inputs, [problem.grads[0][0]]).verify()


def test_one_source_comes_through_exactly(target):
    blocks, queries = target.problem("attend", sources=1).inputs
    assert torch.equal(attend_blocks(blocks, queries)[0], blocks.expand(2, -1, -1))


@PHASES
def test_logits_far_past_the_range_of_exp(target, phase):
    problem = target.problem(phase)
    problem.inputs[1].mul_(1024)
    found = problem.run()
    assert all(x.isfinite().all() for x in found)
    assert relative_error(found[0], problem.expected()[0]) <= TOLERANCES[torch.bfloat16]


@PHASES
@pytest.mark.parametrize(
    ("dtype", "scale", "grad_scale"),
    [(torch.float16, 2**12, 2**-12), (torch.bfloat16, 2**40, 2**-60), (torch.bfloat16, 2**-30, 1)],
)
def test_no_intermediate_has_the_range_of_fp16(target, phase, dtype, scale, grad_scale):
    problem = target.problem(phase, dtype=dtype)
    for rows in problem.inputs[::2]:
        rows.mul_(scale)
    problem.grads[0].mul_(grad_scale)
    problem.verify()


@PHASES
def test_rows_of_zeros_and_queries_of_zeros(target, phase):
    problem = target.problem(phase)
    problem.inputs[0][..., 1, :] = 0
    problem.verify()
    problem.inputs[1].zero_()  # as at the start of training
    problem.verify()


def test_an_infinite_lse_selects_one_side(target):
    problem = target.problem("merge", (4,))
    partial, _, out, lse = problem.inputs
    lse[:2] = target.tensor([-math.inf, math.inf], torch.float32)
    merged = problem.verify()[0]
    assert torch.equal(merged[0], partial[0]) and torch.equal(merged[1], out[1])


@PHASES
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_token_shows_and_spoils_no_other(target, phase, value):
    problem = target.problem(phase, (5,))
    clean = problem.run()
    rows = problem.inputs[0]
    (rows if phase == "merge" else rows[1])[2, -1] = value
    found = problem.run()
    for index in (0, len(problem.grads)):
        assert found[index][..., 2, :].isnan().all()
        assert torch.equal(found[index][..., [0, 1, 3, 4], :], clean[index][..., [0, 1, 3, 4], :])


@PHASES
def test_a_token_has_the_same_bits_in_any_batch(target, phase):
    problem = target.problem(phase, width=1032)
    rows, queries, *others = problem.inputs
    few = problem._replace(
        inputs=[rows[..., 3:5, :], queries, *(tensor[3:5] for tensor in others)],
        grads=[problem.grads[0][..., 3:5, :], *(lse[:, 3:5] for lse in problem.grads[1:])],
    )
    whole, part = problem.run(), few.run()
    for index in (0, len(problem.grads)):
        assert torch.equal(whole[index][..., 3:5, :], part[index])


@on("cpu", "cuda")
@PHASES
def test_the_query_gradient_of_many_tokens(target, phase):
    tokens = target.pick((40_000,), cuda=(1_000_000,))
    target.problem(phase, tokens, 16, torch.float32).verify()


@on("cuda")
@pytest.mark.heavy
@PHASES
def test_more_than_2_to_the_31_elements(target, phase):
    """A short problem is repeated, so every token is checked and each source alone passes 2^31."""
    period, repeats = 1021, 2056
    problem = target.problem(phase, (1, period), 1024, sources=2, queries=2)
    assert period * repeats * 1024 > 2**31
    axis = 0 if phase == "merge" else 1

    def repeated(tensor):
        if tensor is problem.inputs[1]:
            return tensor
        return tensor.repeat(*(repeats if at == axis else 1 for at in range(tensor.dim())))

    inputs, grads = [*map(repeated, problem.inputs)], [*map(repeated, problem.grads)]
    short, wanted = problem.verify(), problem.expected()
    for index, found in enumerate(problem._replace(inputs=inputs, grads=grads).run()):
        if index == len(grads) + 1:
            assert relative_error(found, repeats * wanted[index]) <= TOLERANCES[found.dtype]
        else:
            assert all((part == short[index]).all() for part in found.split(256, axis))
