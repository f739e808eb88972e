"""Gates, beta, scale and the fused options, from the usual values to the extremes."""

import math

import pytest
import torch

from harness import oracle
from harness.targets import DTYPES, on


@pytest.mark.parametrize("absent", [("g",), ("beta",), ("g", "beta")], ids="+".join)
def test_absent_gates_are_ones(target, absent):
    target.verify(target.problem([130], heads=(1, 1)) | dict.fromkeys(absent))


@pytest.mark.parametrize("scale", [0.0, 1, -0.37])
def test_scale(target, scale):
    target.verify(target.problem([70], heads=(1, 1)) | {"scale": scale})


@pytest.mark.parametrize("token", [0, 63, 64])
def test_a_single_gate_at_a_chunk_edge(target, token):
    problem = target.problem([130], heads=(1, 1))
    problem["g"].fill_(1)[token] = 0.5
    target.verify(problem)


@DTYPES
@pytest.mark.parametrize(
    ("domain", "values"),
    [("linear", [0, 1e-12, 1]), ("log", [-1e4, -math.inf, -3e38, 0])],
    ids=["linear", "log"],
)
def test_extreme_gates_and_betas(target, dtype, domain, values):
    """Head 0 is extreme at every token; the others now and then, and remember in between."""
    problem = target.problem([150], dtype=dtype)
    shape = problem["g"].shape

    def draw(choices):
        return target.tensor(choices, torch.float32)[(target.uniform(*shape) * len(choices)).long()]

    extreme = target.uniform(*shape) < 0.05
    extreme[:, 0] = True
    usual = problem["g"].log() if domain == "log" else problem["g"]
    g = torch.where(extreme, draw(values), usual)
    target.verify(problem | {"g": g, "gate_domain": domain, "beta": draw([0, 1, 2])})


def test_slow_decay_stays_exact_after_a_huge_log_gate(target):
    problem = target.problem([128], heads=(1, 1))
    g = torch.full_like(problem["g"], -0.013)
    g[:40] = g[64:100] = -1e4
    target.verify(problem | {"g": g, "gate_domain": "log"})


@pytest.mark.parametrize(
    ("dtype", "token"),
    [(torch.bfloat16, 0), (torch.bfloat16, 37), (torch.bfloat16, 64), (torch.float16, 0)],
    ids=str,
)
@pytest.mark.parametrize("domain", ["linear", "log"])
def test_a_zero_gate_erases_a_state_however_large(target, dtype, token, domain):
    problem = target.problem([130], heads=(1, 1), dtype=dtype) | {"gate_domain": domain}
    problem["initial_state"] *= 1e33
    problem["g"][token] = 0
    if domain == "log":
        problem["g"].log_()
    output, state = target.call(problem)
    fresh = oracle.tokens(problem, token, 130) | {"gate_domain": domain}
    expected_output, expected_state = oracle.solve(fresh)
    tolerance = target.tolerance(dtype)
    oracle.assert_output_close(output[token:], expected_output, [0, 130 - token], tolerance)
    oracle.assert_states_close(state, expected_state, tolerance)


def test_a_bf16_call_keeps_the_range_of_fp32(target):
    problem = target.problem([130], heads=(1, 1))
    problem["initial_state"] *= 1e25
    problem["v"] *= 1e25
    target.verify(problem)


def test_beta_up_to_two_with_no_decay(target):
    problem = target.problem([200], heads=(1, 1))
    target.verify(problem | {"g": None, "beta": 2 * problem["beta"]})


@pytest.mark.parametrize(
    ("g_dtype", "beta_dtype"),
    [(torch.bfloat16, torch.float16), (torch.float16, torch.bfloat16)],
    ids=str,
)
def test_half_precision_gates(target, g_dtype, beta_dtype):
    problem = target.problem([100])
    target.verify(problem | {"g": problem["g"].to(g_dtype), "beta": problem["beta"].to(beta_dtype)})


def test_log_gates(target):
    problem = target.problem()
    target.verify(problem | {"g": problem["g"].log(), "gate_domain": "log"})


@DTYPES
def test_every_fused_option_at_once(target, dtype):
    problem = target.problem(dtype=dtype)
    target.verify(problem | target.raw_gates(problem))


def test_raw_gates_and_logits_far_from_zero(target):
    """A naive softplus overflows above 88, and rounds to 0 where a large A_log still decays."""
    problem = target.problem([130], heads=(1, 2))
    problem |= target.raw_gates(problem)
    problem["A_log"] = target.tensor([-9.0, 13.0], torch.float32)
    problem["g"] = problem["g"].float() + target.tensor([100.0, -18.0], torch.float32)
    problem["dt_bias"] = torch.zeros_like(problem["A_log"])
    problem["beta"] *= 100
    target.verify(problem | {"gate_domain": "log"})


@DTYPES
@pytest.mark.parametrize(("keys", "values"), [(1e3, 1), (1e3, 1e3), (1, 1e3), (1e-4, 1)], ids=str)
def test_l2_norm_of_rows_of_any_size(target, dtype, keys, values):
    problem = target.problem([100], heads=(1, 1), dtype=dtype)
    for name, zero_row in (("q", 5), ("k", 9)):
        problem[name] = (keys * target.normal(100, 1, 128)).to(dtype)
        problem[name][[zero_row, 70]] = 0
    problem["v"] *= values
    target.verify(problem | {"use_qk_l2norm_in_kernel": True})


def test_fp16_values_near_a_thousand(target):
    problem = target.problem([130], heads=(1, 1), dtype=torch.float16)
    problem["v"] += 1000
    target.verify(problem)


def test_q_and_k_are_not_normalised_unless_asked(target):
    problem = target.problem([100], heads=(1, 1))
    target.verify(problem | {"q": 5 * problem["q"], "k": 0.7 * problem["k"]})


@on("cpu")
@pytest.mark.parametrize(
    "sizes", [(1, 1), (7, 3), (64, 64), (96, 192), (256, 65), (256, 256)], ids=str
)
def test_the_cpu_takes_fp32_and_any_head_size(target, sizes):
    target.verify(target.problem(dtype=torch.float32, sizes=sizes))
