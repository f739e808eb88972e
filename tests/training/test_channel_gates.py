"""The gradients of KDA and GDN-2 at the ends of their gates' range, channel by channel."""

import pytest
import torch

from flashinfer_like.reference import relative_error
from harness.gradients import (
    PORTABLE_ROUTES,
    WINDOW_MODELS,
    by_channel,
    differentiate,
    exact,
    posed,
    random_grads,
    verify,
)
from harness.targets import on

EVERYWHERE = on(*by_channel("cpu", *PORTABLE_ROUTES), WINDOW_MODELS[2])


@EVERYWHERE
@pytest.mark.parametrize("step", [1, 7])
def test_neighbouring_channels_that_differ_widely(target, step):
    """A channel has one gate, and a head one beta, at all its tokens or at every seventh."""
    problem = posed(target, [150, 17], (3, 3), sizes=(16, 8))
    for channel, log in enumerate([-torch.inf, 0, -1e4, -30, 0, -8, -1e-6]):
        problem["g"][::step, :, channel::8] = log
    for head in range(3):
        problem["beta"][::step, head] = head
    found = verify(target, problem)
    assert not found["g"][::step, :, ::8].any()


@EVERYWHERE
@pytest.mark.parametrize("log", [-9, -30])
def test_a_steep_gate_among_open_ones_keeps_its_digits(target, log):
    """The two lie on either side of the gates that the GPU centres."""
    problem = posed(target, [100], (1, 1))
    problem["g"].zero_()[3::16] = log
    grads = random_grads(target, problem)
    found, expected = (
        x["g"][3::16] for x in (verify(target, problem, grads), exact(problem, grads))
    )
    assert relative_error(found, expected) < 2 * target.tolerance(problem["q"].dtype)


@EVERYWHERE
def test_gates_at_a_lower_bound_of_five_leave_room_for_tiny_and_huge_gradients(target):
    problem = posed(target, [70], (1, 1))
    problem["g"].fill_(-5)
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    for size in (2.0**-40, 2.0**40):
        for name, grad in differentiate(problem, [size * x for x in grads]).items():
            assert relative_error(grad / size, expected[name]) < 1e-3, name


@on("model-either-kda", "cuda-portable-kda")
def test_the_rounding_of_an_update_near_its_value_stays_out_of_betas_gradient(target):
    """Each token's gradient passes two roundings to bf16, of 1.66e-3 each. A third makes 2.9e-3."""
    problem = posed(target, [2] * 150, target.pick((8, 8), model=(1, 1)))
    problem["g"].fill_(-3)
    grads = random_grads(target, problem)
    grads[0].zero_()
    found, expected = (x["beta"] for x in (verify(target, problem, grads), exact(problem, grads)))
    assert relative_error(found, expected) < 2.7e-3


@EVERYWHERE
def test_one_gate_at_the_end_of_a_step_and_of_a_window(target):
    problem = posed(target, [200])
    problem["g"].zero_()[[15, 63]] = -0.7
    verify(target, problem)


@EVERYWHERE
@pytest.mark.parametrize("bound", [None, -5.0])
def test_extreme_raw_gates_and_logits(target, bound):
    problem = posed(target, [150], (3, 3), raw=True) | {"lower_bound": bound}
    problem["A_log"] = target.tensor([-30.0, 0, 2], torch.float32)
    problem["g"][::5], problem["g"][1::5] = 1e4, -60
    problem["beta"][::2, 0], problem["beta"][::2, 1] = 20, -20
    verify(target, problem)


@EVERYWHERE
def test_gates_of_minus_infinity_erase_any_finite_state(target):
    problem = posed(target, [40])
    problem["g"][0] = -torch.inf
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    problem["initial_state"].mul_(1e20)
    found = differentiate(problem, grads)
    assert all(map(torch.equal, found.values(), expected.values()))
    assert not found["initial_state"].any()


@EVERYWHERE
@pytest.mark.parametrize("heads", [(1, 3), (3, 1)], ids=str)
def test_keys_with_the_larger_count_of_heads(target, heads):
    problem = posed(target, [70, 9], heads, raw=True)
    verify(target, problem | {"k": target.normal(79, 3, problem["k"].shape[2]).to(problem["k"])})


@EVERYWHERE
def test_each_gate_gets_a_gradient_in_its_own_dtype_and_shape(target):
    problem = posed(target, [70], padding=2, raw=True)
    problem |= {"g": problem["g"].half(), "beta": problem["beta"].float(), "dt_bias": None}
    if "w" in problem:
        problem["w"] = problem["w"].half()
    verify(target, problem)
    verify(target, problem | {"dt_bias": target.normal(problem["g"][0].numel()).bfloat16()})
