"""What only GDN's backward pass on Hopper has: plans, cuts and schedules."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import host_model
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape
from flashinfer_like.dispatch.gdn.backward import LaunchArgs, plan_backward
from flashinfer_like.dispatch.tuning import TABLES, BackwardTuning
from flashinfer_like.gdn.signatures import BACKWARD
from flashinfer_like.reference import relative_error
from harness.gradients import assert_same_bits, differentiate, exact, posed, random_grads, verify
from harness.targets import DTYPES, on, position, recorded_launches, unit


@on("model-plain", "model-cut")
def test_every_schedule_gives_the_same_bits(target):
    # Five equal jobs divide among neither four blocks nor two pairs, so states are handed over.
    problem = posed(target, [270] * 5, (1, 1), raw=True)
    grads = random_grads(target, problem)
    with host_model.installed(sm_count=8):
        expected = verify(target, problem, grads)
        for _ in range(3):
            runtime.forget()
            assert_same_bits(differentiate(problem, grads), expected)


@on("model", "cuda")
@DTYPES
def test_the_device_cuts_a_long_sequence_and_nothing_is_lost_there(target, dtype):
    problem = posed(target, [3, target.pick(9000, model=2600), 70], (1, 1), dtype) | {"g": None}
    problem["beta"] /= 64  # Every segment then passes on most of what it gets.
    grads = random_grads(target, problem)
    figures = replace(TABLES["sm_90a"].default, backward=BackwardTuning(cuts=0))
    with runtime.steered(processors=target.pick(132, model=24), figures=figures):
        cut = verify(target, problem, grads)
        whole = differentiate(problem | {"use_cp": False}, grads)
    assert not torch.equal(cut["q"], whole["q"])  # from the replay
    assert not torch.equal(cut["v"], whole["v"])  # from the reverse scan


@given(
    tokens=st.integers(0, 10**6),
    sequences=st.integers(1, 500),
    key_heads=st.integers(1, 16),
    group=st.integers(1, 8),
    sms=st.integers(6, 144),
)
def test_scans_with_no_cuts_fit_side_by_side_in_pairs(tokens, sequences, key_heads, group, sms):
    heads = key_heads, key_heads, key_heads * group
    shape = PrefillShape(tokens, sequences, 0, *heads, 128, 128, "bf16", 8)
    plan = plan_backward(shape, Device("sm_90a", sms), use_cp=False).launch_args
    both = plan.blocks, plan.replay_blocks
    assert 0.6 * sms - 2 <= sum(both) <= sum(n + n % 2 for n in both) <= sms
    assert plan.blocks >= plan.replay_blocks > 0
    assert all(n % plan.team_heads == 0 for n in both)


@pytest.mark.parametrize(
    ("heads", "tokens", "cuts"), [(32, 65536, False), (16, 2048, False), (16, 65536, True)]
)
def test_only_few_heads_on_many_tokens_are_cut(heads, tokens, cuts):
    shape = PrefillShape(tokens, 1, 0, 4, 4, heads, 128, 128, "bf16", 8)
    plan = plan_backward(shape, Device("sm_90a", 132)).launch_args
    assert (64 * plan.segment_chunks < tokens) == cuts


@on("model", "cuda")
def test_with_no_cuts_the_count_of_sms_changes_no_bit(target):
    problem = posed(target, [300, 129], (2, 4)) | {"use_cp": False}
    grads = random_grads(target, problem)
    expected = differentiate(problem, grads)
    for sms in target.pick((1, 3, 7, 16, 60), model=(1, 16)):
        with runtime.steered(processors=sms):
            assert_same_bits(differentiate(problem, grads), expected)


@on("model", "cuda")
@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_windows_on_either_side_of_steep(target, size):
    """A window's decay, of 2^-95 or 2^-97, is spread over it or lies in its first or last gate."""
    problem = posed(target, [256], (1, 6)) | {"gate_domain": "log"}
    shares = problem["g"].zero_().view(2, 128, 2, 3)
    shares[..., 0], shares[:, 1, :, 1], shares[:, -1, :, 2] = 1 / 128, 1, 1
    shares *= target.tensor([[2.0**-95], [2.0**-97]], torch.float64).log()
    verify(target, problem, [size * grad for grad in random_grads(target, problem)])


@on("model", "cuda")
def test_with_no_decay_the_scale_adds_no_rounding(target):
    """With one key, the state's gradient is nearly a sum of dO q. Rounding would cost 2e-3."""
    problem = posed(target, [1000], (1, 1)) | {"g": None, "output_final_state": False}
    problem["k"] = unit(problem["k"][:1] + 0.01 * problem["k"])
    grads = random_grads(target, problem)
    found, right = (f(problem, grads)["initial_state"] for f in (differentiate, exact))
    assert relative_error(found, right) < 8e-4


@on("model")
@pytest.mark.parametrize("heads", [(1, 2), (2, 1)], ids=str)
def test_the_plan_sizes_the_workspace_exactly_and_the_launcher_checks_it(target, heads):
    problem = posed(target, [130, 5], heads)
    with runtime.steered(processors=16), recorded_launches() as launches:
        differentiate(problem, random_grads(target, problem))
    arguments, workspace = launches[-1], position(BACKWARD, "workspace")
    states, keys = (position(BACKWARD, name) for name in ("grad_initial_state", "grad_k"))
    planned = {name: len(arguments) - i for i, name in enumerate(LaunchArgs._fields[::-1], 1)}
    assert arguments[planned["scan_bytes"]] > 0
    run = runtime.launcher("gdn_backward_hopper", "bf16", "sm_90a")
    for change, message in [
        ({workspace: arguments[workspace][:-1]}, "the workspace has"),
        ({planned["scan_bytes"]: 0}, "the workspace has 0 bytes"),
        ({planned["window_blocks"]: -1}, "blocks are out of range"),
        ({planned["replay_blocks"]: 1000}, "blocks are out of range"),
        ({states: arguments[states].mT}, "must be contiguous"),
        ({keys: torch.cat([arguments[keys]] * 2)[::2]}, "k must be contiguous"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(*(change.get(i, x) for i, x in enumerate(arguments)))


@on("model", "cuda")
def test_with_equal_heads_the_gradients_hold_all_but_the_states(target):
    problem = posed(target, [target.pick(9000, model=1900), 70], (2, 2))
    with runtime.steered(processors=2), recorded_launches() as launches:
        grads = random_grads(target, problem)
        differentiate(problem, grads)
        backward = launches[-1]
        verify(target, problem, grads)
    assert len(backward[position(BACKWARD, "workspace")]) < 2.5 * problem["v"].nbytes
