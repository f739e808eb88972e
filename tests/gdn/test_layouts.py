"""Head groupings, and inputs and outputs that are views of other buffers."""

import pytest
import torch

from harness import oracle
from harness.gdn import GPU_ROUTES
from harness.targets import EVERY_BACKEND, on, recorded_launches


@pytest.mark.parametrize("heads", [(3, 3), (2, 4), (2, 6), (1, 5), (4, 2), (3, 1)], ids=str)
def test_equal_and_grouped_heads(target, heads):
    target.verify(target.problem(target.pick([70], cuda=[700, 70]), heads))


@on(*GPU_ROUTES)
@pytest.mark.parametrize(
    "heads", [(16, 16), (16, 32), (16, 64), (30, 30), (64, 16), (1, 200)], ids=str
)
def test_the_head_counts_of_real_models(target, heads):
    problem = target.problem([1100, 1, 300], heads)
    target.verify(problem | target.raw_gates(problem))


def in_place_only(target, problem):
    """Whether the launcher gets the caller's own q, k, v and output, with no copy between."""
    with recorded_launches() as launches:
        target.call(problem)
    return all(any(problem[name] is x for x in launches[0]) for name in ("q", "k", "v", "output"))


def test_views_of_a_fused_buffer_are_used_in_place(target):
    problem = target.problem([130, 5], heads=(1, 2))
    expected = target.results(problem)
    names = ("q", "k", "v", "output")
    fused = torch.cat([problem[name] for name in names], dim=1)
    problem |= zip(names, fused.split([1, 1, 2, 2], dim=1), strict=True)
    gates = torch.cat([problem["g"], problem["beta"]], dim=1)
    problem |= zip(("g", "beta"), gates.chunk(2, dim=1), strict=True)
    oracle.assert_same_bits(target.verify(problem), expected)
    assert in_place_only(target, problem)


def heads_first(target, x):
    return target.blank(x.shape[1], len(x), *x.shape[2:], dtype=x.dtype).transpose(0, 1)


def unaligned(target, x):
    return target.blank(x.numel() + 8, dtype=x.dtype)[7:-1].view(x.shape)


def odd_rows(target, x):
    return target.blank(*x.shape[:-1], x.shape[-1] + 1, dtype=x.dtype)[..., :-1]


def token_stride_one(target, x):
    return target.blank(*x.shape[1:], len(x), dtype=x.dtype).movedim(-1, 0)


def every_other(target, x):
    return target.blank(*x.shape, 2, dtype=x.dtype)[..., 0]


VIEWS = [heads_first, unaligned, odd_rows, token_stride_one, every_other]


@pytest.mark.parametrize("view", VIEWS)
def test_any_layout_gives_the_bits_of_the_contiguous_call(target, view):
    problem = target.problem([67], heads=target.pick((1, 2), cuda=(2, 4)))
    expected = target.results(problem)
    for name in (*oracle.PER_TOKEN, "output"):
        problem[name] = view(target, problem[name]).copy_(problem[name])
    oracle.assert_same_bits(target.verify(problem), expected)


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("name", ["q", "k", "v", "output"])
def test_one_unaligned_tensor_among_aligned_ones(target, name):
    problem = target.problem([20], heads=(1, 1))
    target.verify(problem)  # the same layouts, so the second call finds them memoised
    problem[name] = unaligned(target, problem[name]).copy_(problem[name])
    target.verify(problem)


@on(*EVERY_BACKEND)
def test_broadcast_inputs(target):
    problem = target.problem([70], heads=(2, 2))
    problem["q"] = problem["q"][:1].expand(70, 2, 128)
    problem["k"] = problem["k"][:, :1].expand(70, 2, 128)
    problem["g"] = problem["g"][:1].expand(70, 2)
    problem["beta"] = problem["beta"][:, :1].expand(70, 2)
    target.verify(problem)


@pytest.mark.heavy
@on("model", "cuda")
@pytest.mark.parametrize("name", ["g", "beta"])
def test_a_gate_with_a_stride_of_four_gibibytes(target, name):
    problem = target.problem([2], heads=(1, 2))
    gate = problem[name]
    far = gate.new_empty_strided(gate.shape, (2**32 // gate.itemsize, 1)).copy_(gate)
    oracle.assert_same_bits(target.results(problem | {name: far}), target.results(problem))


@on(*EVERY_BACKEND)
def test_strided_gate_parameters(target):
    problem = target.problem([20], heads=(1, 2))
    problem |= target.raw_gates(problem)
    for name in ("A_log", "dt_bias"):
        problem[name] = every_other(target, problem[name]).copy_(problem[name])
    target.verify(problem)


@on(*EVERY_BACKEND)
def test_the_stride_of_a_dimension_of_one_does_not_matter(target):
    problem = target.problem([1], heads=(1, 1))
    for name, strides in {
        "q": (0, 0, 1),
        "k": (3, 5, 1),
        "v": (1, 1, 1),
        "output": (7, 0, 1),
    }.items():
        problem[name] = problem[name].as_strided((1, 1, 128), strides)
    target.verify(problem)
    assert in_place_only(target, problem)


@on(*EVERY_BACKEND)
def test_the_strides_of_an_empty_tensor_do_not_matter(target):
    problem = target.problem([0])
    for name in ("q", "k", "v", "output"):
        problem[name] = problem[name].as_strided(problem[name].shape, (1, 3, 7))
    target.verify(problem | {"output_state": None})


@on("cpu")
def test_the_stride_of_a_head_size_of_one_does_not_matter(target):
    problem = target.problem(sizes=(1, 1))
    for name in ("q", "k", "v", "output"):
        problem[name] = problem[name].as_strided(
            problem[name].shape, (*problem[name].stride()[:2], 5)
        )
    target.verify(problem)


@pytest.mark.parametrize("shift", [0, 3])
def test_the_output_may_overwrite_an_input(target, shift):
    problem = target.problem([200], heads=(1, 1))
    buffer = target.normal(203, 1, 128, dtype=torch.bfloat16)
    target.verify(problem | {"v": buffer[:200], "output": buffer[shift : shift + 200]})


@on(*EVERY_BACKEND)
def test_states_may_be_interleaved_or_two_views_of_one_pool(target):
    problem = target.problem([20, 3], heads=(1, 1))
    pool = target.pool(problem, 4)
    target.verify(problem | {"initial_state": pool[::2], "output_state": pool[1::2]})
    target.verify(problem | {"initial_state": pool[:2], "output_state": pool[:2]})
    shifted = {"initial_state": pool, "output_state": pool[1:]}
    target.verify(problem | shifted | {"state_indices": target.tensor([0, 2])})
