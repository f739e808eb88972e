"""Error against the float64 recurrence, on the inputs that strain a chunked algorithm most."""

import pytest
import torch

from flashinfer_like.reference import relative_error
from harness import oracle
from harness.gdn import GPU_ROUTES
from harness.targets import DTYPES, on, unit

# FlashInfer 0.7.8's relative L2 error of output and final state in bf16, on its better route, from
# `tools/bench.py accuracy`. On 4001 + 95 tokens:
FLASHINFER = {
    "mixed-random-sigmoid": (4.44e-3, 3.22e-3),
    "none-random-sigmoid": (4.39e-3, 3.00e-3),
    "none-random-doubled": (5.94e-3, 4.96e-3),
    "none-repeated-0.9": (3.23e-3, 1.66e-3),
    "none-repeated-doubled": (3.83e-3, 2.71e-3),
}
FLASHINFER_AT_65536 = {
    "none-random-sigmoid": (4.65e-3, 4.03e-3),
    "none-random-doubled": (6.21e-3, 5.76e-3),
    "none-repeated-0.9": (3.70e-3, 4.05e-3),
    "none-repeated-doubled": (4.88e-3, 5.35e-3),
}
ALLOWANCE = 1.1


def near_one_key(target, k, noise):
    """Keys whose cosines with each other are about 1 / (1 + noise ** 2)."""
    return unit(target.normal(k.shape[-1]) + noise * target.normal(*k.shape)).to(k.dtype)


def check_against_flashinfer(target, case, lengths, heads, theirs):
    gates, keys, betas = case.split("-")
    problem = target.problem(lengths, heads)
    g, beta = problem["g"], problem["beta"]
    rates = torch.logspace(-5, 0, heads[1], device=target.device) * (gates == "mixed")
    problem["g"] = torch.exp(-2 * target.uniform(*g.shape) * rates)
    problem["beta"] = {"sigmoid": beta, "doubled": 2 * beta, "0.9": torch.full_like(g, 0.9)}[betas]
    if keys == "repeated":
        problem["k"] = near_one_key(target, problem["k"], 0.02)
    output_error, state_error = map(relative_error, target.call(problem), oracle.solve(problem))
    print(f"{case}: output {output_error:.2e}, state {state_error:.2e}")
    assert output_error <= ALLOWANCE * theirs[0]
    assert state_error <= ALLOWANCE * theirs[1]


@on("cpu", "model-plain", "model-cp", *GPU_ROUTES)
@pytest.mark.parametrize("case", FLASHINFER)
def test_error_is_within_a_tenth_of_flashinfers(target, case):
    check_against_flashinfer(target, case, [4001, 95], (2, 8), FLASHINFER[case])


@on("model-portable-old-plain")
def test_the_portable_kernels_error_on_the_model(target):
    case = "none-repeated-0.9"
    check_against_flashinfer(target, case, [4001, 95], (2, 8), FLASHINFER[case])


@pytest.mark.heavy
@on(*GPU_ROUTES)
@pytest.mark.parametrize("case", FLASHINFER_AT_65536)
def test_error_does_not_grow_over_65536_tokens_with_no_decay(target, case):
    if "_cp_chunk_len" in target.route:
        target.route["_cp_chunk_len"] = 1024
    check_against_flashinfer(target, case, [65_536], (2, 8), FLASHINFER_AT_65536[case])


def with_rounded_operands(problem):
    """One head with no decay, by the usual chunked algorithm as tensor cores would run it.

    Each product's operands are rounded to the input dtype, and all else is exact.
    """

    def rounded(x):
        return x.to(problem["q"].dtype).double()

    state, outputs = problem["initial_state"][0, 0].double().T, []
    chunks = (problem[name][:, 0].double().split(64) for name in ("q", "k", "v", "beta"))
    for q, k, v, beta in zip(*chunks, strict=True):
        inverse = torch.linalg.solve_triangular(
            beta[:, None] * (k @ k.T), beta.diag(), upper=False, unitriangular=True
        )
        update = rounded(rounded(inverse) @ rounded(v - k @ rounded(state)))
        outputs.append(q @ rounded(state) + rounded((q @ k.T).tril()) @ update)
        state = state + k.T @ update
    return torch.cat(outputs)[:, None] * len(state) ** -0.5, state.T[None, None]


def repeated_key(target, dtype, noise, beta):
    problem = target.problem([16_384], heads=(1, 1), dtype=dtype)
    problem["k"] = near_one_key(target, problem["k"], noise)
    problem["g"].fill_(1)
    problem["beta"].fill_(beta)
    return problem


@on("model", "model-portable-old", "cuda", "cuda-portable")
def test_a_state_that_is_never_forgotten_survives_128_cuts(target):
    """Every segment has the same transition, near the identity, so its rounding compounds."""
    target.verify(repeated_key(target, torch.bfloat16, 0, 0.9997) | {"_cp_chunk_len": 128})


@DTYPES
@pytest.mark.parametrize(("noise", "beta"), [(0, 0.9), (0, 0.9997), (0.05, 0.9)], ids=str)
def test_one_key_repeated_with_no_decay(target, dtype, noise, beta):
    """Updates nearly cancel here, so rounding the operands can by itself pass the usual bound."""
    problem = repeated_key(target, dtype, noise, beta)
    if "_cp_chunk_len" in target.route:
        problem["_cp_chunk_len"] = 1024
    tolerance = target.tolerance(dtype)
    exact = oracle.solve(problem)
    if target.backend != "cpu":
        inherent = map(relative_error, with_rounded_operands(problem), exact)
        tolerance = max(tolerance, ALLOWANCE * max(inherent))
    expectation = oracle.Expectation(problem, tolerance, solve=lambda _: exact)
    expectation.check(target.call(problem))
