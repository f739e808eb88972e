"""The reference, and the oracle built on it, against things simpler than themselves."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like.reference import gated_delta_rule, relative_error
from harness import oracle
from harness.gdn import GdnTarget
from harness.targets import on


@pytest.mark.parametrize("chunked", [False, True])
def test_two_tokens_by_hand(chunked):
    def rows(*values):
        return torch.tensor(values, dtype=torch.float64)[:, None]

    output, state = gated_delta_rule(
        q=rows([1, 1], [0, 2]),
        k=rows([1, 0], [1, 1]),
        v=rows([4], [2]),
        g=rows(0.5, 0.25),
        beta=rows(0.5, 2),
        scale=10,
        initial_state=rows([[4, 8]]),
        chunked=chunked,
    )
    # [4, 8] decays to [2, 4] and learns [3, 4]; that decays to [0.75, 1] and learns [1.25, 1.5].
    assert output.flatten().tolist() == pytest.approx([70, 30], rel=1e-14)
    assert state.flatten().tolist() == pytest.approx([1.25, 1.5], rel=1e-14)


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(0, 200), max_size=4),
    heads=st.sampled_from([(1, 1), (2, 6), (4, 2)]),
    zeros=st.sampled_from([0, 0.03, 1]),
)
def test_the_chunked_form_is_the_recurrence(lengths, heads, zeros):
    target = GdnTarget("cpu", len(lengths))
    problem = target.problem(lengths, heads, torch.float64, padding=3, sizes=(12, 5))
    problem["g"][target.uniform(*problem["g"].shape) < zeros] = 0
    problem["beta"] *= 2
    inputs = {name: problem[name] for name in (*oracle.PER_TOKEN, "initial_state", "cu_seqlens")}
    stepwise = gated_delta_rule(**inputs, chunked=False)
    for found, expected in zip(gated_delta_rule(**inputs), stepwise, strict=True):
        assert relative_error(found, expected) < 1e-12


def test_a_batch_equals_its_sequences_alone_with_heads_repeated():
    problem = GdnTarget("cpu", 0).problem([70, 3, 66], (2, 4), sizes=(8, 8))
    output, states = oracle.solve(problem)
    for sequence, (start, end) in enumerate([(0, 70), (70, 73), (73, 139)]):
        alone = oracle.tokens(problem, start, end)
        alone |= {name: alone[name][:, [0, 0, 1, 1]] for name in "qk"}
        found = gated_delta_rule(**alone, initial_state=problem["initial_state"][[sequence]])
        assert relative_error(found[0], output[start:end]) < 1e-12
        assert relative_error(found[1][0], states[sequence]) < 1e-12


def test_torch_s_default_device_plays_no_part():
    q, k, v = torch.randn(3, 5, 1, 4)
    with torch.device("meta"):
        found = gated_delta_rule(q, k, v, cu_seqlens=[0, 2, 5])
    assert all(map(torch.equal, found, gated_delta_rule(q, k, v, cu_seqlens=[0, 2, 5])))


def test_the_fused_options_equal_their_formulas():
    target = GdnTarget("cpu", 0)
    problem = target.problem(dtype=torch.float64, sizes=(8, 8))
    raw = target.raw_gates(problem)
    log_g = -raw["A_log"].double().exp() * torch.nn.functional.softplus(raw["g"] + raw["dt_bias"])
    problem |= {name: raw[name] / (raw[name].square().sum(-1, True) + 1e-6).sqrt() for name in "qk"}
    problem |= {"g": log_g.exp(), "beta": raw["beta"].sigmoid(), "scale": 1 / math.sqrt(8)}
    expected, _ = oracle.solve(problem)
    for change in (raw | {"scale": None}, {"g": log_g, "gate_domain": "log"}):
        assert relative_error(oracle.solve(problem | change)[0], expected) < 1e-12


FAULTS = {
    "one_row_wrong": lambda problem: problem["output"][100, 1].mul_(0.8),
    "one_short_sequence_wrong": lambda problem: problem["output"][130].mul_(1.03),
    "padding_left": lambda problem: problem["output"][-1].fill_(torch.nan),
    "canary": lambda problem: oracle.storage(problem["output"])[-2:].zero_(),
    "input_changed": lambda problem: problem["k"][0].zero_(),
    "state_transposed": lambda problem: problem["output_state"][1].copy_(
        problem["output_state"][1].mT.clone()
    ),
    "checkpoint_wrong": lambda problem: problem["output_state"][2].mul_(1.03),
    "other_slot_written": lambda problem: problem["output_state"][5, 0, 0, 0].zero_(),
}


@on("cpu")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_oracle_notices(target, fault):
    problem = target.engine_step(padding=5) | {"has_initial_state": None}
    expectation = oracle.Expectation(problem, tolerance=1e-2)
    result = target.call(problem)
    expectation.check(result)
    FAULTS[fault](problem)
    with pytest.raises(AssertionError):
        expectation.check(result)
