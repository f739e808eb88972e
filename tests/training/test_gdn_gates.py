"""The gradients of GDN at the ends of its gates' range."""

from itertools import product

import pytest
import torch

from harness.gradients import (
    HOPPER_ROUTES,
    PORTABLE_ROUTES,
    WINDOW_MODELS,
    differentiate,
    posed,
    random_grads,
    verify,
)
from harness.targets import on

EVERYWHERE = on("cpu", "model-either", WINDOW_MODELS[0], *HOPPER_ROUTES, *PORTABLE_ROUTES)


@EVERYWHERE
def test_one_gate_at_the_end_of_a_chunk(target):
    problem = posed(target, [200])
    problem["g"].fill_(1)[63] = 0.5
    verify(target, problem)


@EVERYWHERE
@pytest.mark.parametrize(
    ("domain", "values"), [("linear", [0, 1e-12, 1]), ("log", [-torch.inf, -1e4, -30, -8, 0])]
)
def test_extreme_gates_and_betas(target, domain, values):
    """Each head has one pair at all its tokens, and then at every seventh."""
    pairs = list(product(values, [0, 1, 2]))
    gates, betas = target.tensor(target.pick(pairs, model=pairs[1::2]), torch.float32).T
    for step in (1, 7):
        problem = posed(target, [150, 17], (len(gates), len(gates)), sizes=(16, 8))
        problem["g"] = problem["g"].log() if domain == "log" else problem["g"]
        problem["g"][::step], problem["beta"][::step] = gates, betas
        verify(target, problem | {"gate_domain": domain})


@EVERYWHERE
def test_extreme_raw_gates_and_logits(target):
    problem = posed(target, [150], (6, 6), raw=True)
    problem["A_log"] = target.tensor([-30.0, -1, 0, 3, 12, 100], torch.float32)
    problem["g"][::5], problem["g"][1::5] = 1e4, -60
    problem["g"][:, 5] = 1
    problem["beta"][:, 0], problem["beta"][:, 1] = 20, -20
    verify(target, problem)


@EVERYWHERE
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_gate_of_zero_erases_even_a_bad_state(target, value):
    problem = posed(target, [40]) | {"gate_domain": "log"}
    problem["g"].log_()[0] = -torch.inf
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    problem["initial_state"].fill_(value)
    found = differentiate(problem, grads)
    assert all(map(torch.equal, found.values(), expected.values()))
    assert not found["initial_state"].any()
