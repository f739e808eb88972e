"""FLASHINFER_LIKE_CHECK=1 names the mistakes that lie in the tensors' contents."""

import re

import pytest
import torch

from harness import oracle
from harness.targets import on

pytestmark = on("cpu", "cuda")


@pytest.fixture(autouse=True)
def checking(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")


def pooled(target):
    """Sequences of 70, 0 and 130 tokens: slots 0 to 2, and checkpoints in slots 3 to 5."""
    problem = target.problem([70, 0, 130], heads=(1, 1), padding=8)
    states = ("initial_state", "output_state", "state_checkpoints")
    return (
        problem
        | dict.fromkeys(states, target.pool(problem, 8))
        | {
            "state_indices": target.tensor([0, 1, 2]),
            "checkpoint_every_n_tokens": 64,
            "checkpoint_cu_starts": target.tensor([0, 1, 1, 3]),
            "checkpoint_state_indices": target.tensor([3, 4, 5]),
        }
    )


def assert_named(target, problem, message):
    buffers = [oracle.storage(problem[name]) for name in ("output", "output_state")]
    before = [buffer.clone() for buffer in buffers]
    with pytest.raises(ValueError, match=re.escape(message)):
        target.call(problem)
    oracle.assert_same_bits(buffers, before)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("cu_seqlens", [0, 70, 60, 200], "cu_seqlens[2] is 60"),
        ("cu_seqlens", [-1, 70, 70, 200], "cu_seqlens[0] is -1"),
        ("cu_seqlens", [0, 70, 70, 209], "cu_seqlens[3] is 209"),
        ("state_indices", [0, 1, 8], "state_indices[2] names slot 8"),
        ("state_indices", [-2, 1, 2], "state_indices[0] names slot -2"),
        ("state_indices", [2, 1, 2], "state_indices[0] writes slot 2 of output_state, which seq"),
        ("output_state_indices", [6, 1, 6], "which output_state_indices[0] writes too"),
        ("output_state_indices", [2, 1, 7], "slot 2 of output_state, which sequence 2 reads"),
        ("checkpoint_state_indices", [3, 4, 4], "which checkpoint_state_indices[1] writes too"),
        ("checkpoint_state_indices", [3, 4, 2], "which state_indices[2] writes too"),
        ("checkpoint_state_indices", [3, 4, 9], "checkpoint_state_indices[2] names slot 9"),
        ("checkpoint_state_indices", [3, 4], "checkpoint_cu_starts[2] is 1"),
        ("prefix_lens", [0, 0, -3], "prefix_lens[2] is -3"),
    ],
)
def test_wrong_indices(target, name, values, message):
    assert_named(target, pooled(target) | {name: target.tensor(values)}, message)


def test_packed_checkpoints_that_do_not_match_the_lengths(target):
    problem = pooled(target) | {"checkpoint_state_indices": None}
    problem["state_checkpoints"] = target.pool(problem, 3)
    target.verify(problem)
    wrong_count = {"checkpoint_cu_starts": target.tensor([0, 1, 1, 2])}
    assert_named(target, problem | wrong_count, "sequence 2 1 checkpoints; its length needs 2")
    too_few_rows = {"state_checkpoints": target.pool(problem, 2)}
    assert_named(target, problem | too_few_rows, "the 2 entries of state_checkpoints")


def test_stale_host_offsets(target):
    stale = {"cu_seqlens_cpu": torch.tensor([0, 70, 71, 200])}
    assert_named(target, pooled(target) | stale, "cu_seqlens_cpu[2] is 71")


def test_gates_in_the_wrong_domain(target):
    problem = pooled(target)
    assert_named(target, problem | {"g": problem["g"].log()}, "pass gate_domain='log'")
    assert_named(target, problem | {"gate_domain": "log"}, "pass gate_domain='linear'")
    assert_named(target, problem | {"beta": problem["beta"].logit()}, "pass beta_is_logit=True")
    problem["g"][99] = torch.nan
    assert_named(target, problem, "g[99, 0] is nan")


def test_unusual_but_valid_calls_pass(target):
    problem = pooled(target)
    problem["g"][5] = problem["beta"][6] = 0
    problem["beta"][7] = 2
    problem["g"][200:] = torch.nan
    target.verify(problem | {"state_indices": target.tensor([2, 2, -1])})
    forked = {"state_indices": [0, 0, 0], "output_state_indices": [6, 0, 7]}
    target.verify(problem | {name: target.tensor(slots) for name, slots in forked.items()})
    target.verify(target.engine_step([70, 3]))


def test_a_prepared_call_is_checked_on_each_run_until_the_setting_is_off(target, monkeypatch):
    problem = pooled(target)
    prepared = target.prepare(problem)
    prepared.run()
    problem["state_indices"][0] = 99
    with pytest.raises(ValueError, match="slot 99"):
        prepared.run()
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "0")
    target.verify(problem, prepared.run)
