"""Error against the float64 recurrence, on the inputs that strain a chunked algorithm most."""

import pytest
import torch

from flashinfer_like.reference import relative_error
from gdn import oracle
from gdn.targets import DTYPES, GPU_ROUTES, on, unit

# FlashInfer 0.7.8's relative L2 error of output and final state: bf16, 2/8 heads, 4001 + 95 tokens.
FLASHINFER = {
    "mixed-random-sigmoid": (4.6e-3, 3.7e-3),
    "none-random-sigmoid": (4.5e-3, 3.5e-3),
    "none-random-doubled": (6.0e-3, 5.0e-3),
    "none-repeated-0.9": (5.4e-3, 4.2e-3),
    "none-repeated-doubled": (6.8e-3, 5.3e-3),
}
ALLOWANCE = 1.1


def near_one_key(target, k, noise):
    """Keys whose cosines with each other are about 1 / (1 + noise ** 2)."""
    return unit(target.normal(k.shape[-1]) + noise * target.normal(*k.shape)).to(k.dtype)


def check_against_flashinfer(target, case, lengths, heads):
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
    assert output_error <= ALLOWANCE * FLASHINFER[case][0]
    assert state_error <= ALLOWANCE * FLASHINFER[case][1]


@on("cpu", "model-plain", "model-cut", *GPU_ROUTES)
@pytest.mark.parametrize("case", FLASHINFER)
def test_error_is_within_a_tenth_of_flashinfers(target, case):
    lengths = target.pick([4001, 95], model=[353, 95])
    check_against_flashinfer(target, case, lengths, target.pick((2, 8), model=(1, 4)))


@pytest.mark.heavy
@on(*GPU_ROUTES)
@pytest.mark.parametrize("case", [case for case in FLASHINFER if case.startswith("none")])
def test_error_does_not_grow_over_65536_tokens_with_no_decay(target, case):
    check_against_flashinfer(target, case, [65_536], (2, 8))


@DTYPES
@pytest.mark.parametrize(("noise", "beta"), [(0, 0.9), (0, 0.9997), (0.05, 0.9)], ids=str)
def test_one_key_repeated_with_no_decay(target, dtype, noise, beta):
    problem = target.problem([target.pick(16_384, model=320)], heads=(1, 1), dtype=dtype)
    problem["k"] = near_one_key(target, problem["k"], noise)
    problem["g"].fill_(1)
    problem["beta"].fill_(beta)
    target.verify(problem)
