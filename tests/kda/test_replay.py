"""Heads that forget are replayed, and have the bits of an uncut call whatever the gates do."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like._core import runtime
from flashinfer_like.dispatch.kda import LaunchArgs
from flashinfer_like.kda.signatures import PREFILL
from harness import oracle
from harness.kda import GPU, RULES, nth_split
from harness.targets import on, position, recorded_launches, unit

NONE, HOLDS, BREAKS = range(3)
pytestmark = on("model-cp", f"{GPU}-cp", f"{GPU}-old-cp")


def forgetful(target, lengths, heads=1, rule="kda", **options):
    problem = target.problem(rule, lengths, (heads, heads), **{"sizes": (64, 64)} | options)
    problem["g"] = -5 * target.normal(*problem["g"].shape).sigmoid()
    return problem


def written(target, problem):
    """Copies of all that a call writes. The problem is left as it was."""
    pools = [problem[name] for name in ("output_state", "state_checkpoints") if name in problem]
    before = [pool.clone() for pool in pools]
    results = [x.clone() for x in (target.call(problem | {"output": None})[0], *pools)]
    for pool, contents in zip(pools, before, strict=True):
        pool.copy_(contents)
    return results


def replayed(target, problem, processors=4):
    """The results, each head's warm-up, and each team's seam."""
    with runtime.steered(processors=processors), recorded_launches() as launches:
        results = written(target, problem)
    plan = LaunchArgs(*launches[0][-len(LaunchArgs._fields) :])
    assert plan.replays
    teams, heads = plan.blocks >> plan.split_values, problem["g"].shape[1]
    workspace = launches[0][position(PREFILL, "workspace")]
    counters = workspace.view(torch.uint8)[-8 * (heads + teams) :].view(torch.int64).tolist()
    return results, counters[:heads], counters[heads:]


def uncut(target, problem):
    return written(target, problem | {"use_cp": False})


@pytest.mark.parametrize(
    ("rule", "dtype", "sizes"),
    [("kda", torch.bfloat16, (128, 128)), ("gdn2", torch.float16, (64, 128))],
    ids=str,
)
def test_every_seam_holds_under_strong_gates(target, rule, dtype, sizes):
    lengths = target.pick([9000, 0, 70, 1500], model=[530, 0, 9])
    problem = forgetful(target, lengths, target.pick(5, model=1), rule, dtype=dtype, sizes=sizes)
    with nth_split(rule == "gdn2"):
        results, warm_ups, seams = replayed(target, problem, target.pick(100, model=4))
    oracle.assert_same_bits(results, uncut(target, problem))
    assert set(warm_ups) <= {2, 3} and set(seams) == {NONE, HOLDS}


def test_each_head_takes_its_own_route(target):
    """The second forgets slowly, and one channel of the third remembers."""
    problem = forgetful(target, [target.pick(4000, model=400)], 3)
    problem["g"][:, 1] = -0.6
    problem["g"][:, 2, 17] = -1e-3
    problem["beta"][:, 2] /= 16
    (output, states), warm_ups, seams = replayed(target, problem, target.pick(50, model=5))
    assert 0 == warm_ups[2] < warm_ups[0] < 4 < warm_ups[1] and set(seams) == {NONE, HOLDS}
    whole = uncut(target, problem)
    oracle.assert_same_bits([output[:, :2], states[:, :2]], [x[:, :2] for x in whole])
    assert not torch.equal(states[:, 2], whole[1][:, 2])
    with runtime.steered(processors=5):
        target.verify(problem)


@pytest.mark.parametrize("case", ["open channel", "huge value", "growth", "NaN"])
def test_a_seam_that_breaks_is_redone_in_place(target, case):
    """Each case outlasts a warm-up, between the places where the gates are sampled."""
    problem = forgetful(target, [1024])
    problem["g"].fill_(-1.1)
    stretch = slice(420, 620)
    if case == "open channel":
        problem["g"][stretch, :, 5] = 0
        problem["beta"][stretch] /= 16
    elif case == "huge value":
        problem["v"][stretch][:90] *= 1e30
        problem["v"][stretch][90:] *= 1e-30
    elif case == "growth":
        problem["k"][stretch] = 2 * unit(target.normal(1, 1, 64))
        problem["beta"][stretch] = 1
    else:
        problem["v"][500, 0, 3] = math.nan
    problem["output_state"] = problem["initial_state"]
    results, _, seams = replayed(target, problem, 9)
    oracle.assert_same_bits(results, uncut(target, problem))
    assert seams.index(HOLDS) < seams.index(BREAKS)


@RULES
def test_every_option_at_once(target, rule):
    problem = target.engine_step(rule, [330, 0, 1, 51], (1, 2), sizes=(64, 64))
    problem["dt_bias"].fill_(6)
    problem["checkpoint_state_indices"] = target.tensor(range(24))
    problem |= {"state_checkpoints": target.pool(problem, 24), "lower_bound": -5.0}
    results, _, seams = replayed(target, problem, 6)
    oracle.assert_same_bits(results, uncut(target, problem))
    assert set(seams) == {NONE, HOLDS}


def test_a_checkpoint_may_replace_its_sequences_initial_state(target):
    problem = forgetful(target, [40, 400])
    pool = target.pool(problem, 4)
    problem |= dict.fromkeys(("initial_state", "output_state", "state_checkpoints"), pool) | {
        "state_indices": target.tensor([0, 1]),
        "output_state_indices": target.tensor([2, 3]),
        "checkpoint_every_n_tokens": 256,
        "checkpoint_cu_starts": target.offsets([0, 1]),
        "checkpoint_state_indices": target.tensor([1]),
    }
    with runtime.steered(processors=3):
        target.verify(problem)


@settings(max_examples=6)
@given(
    lengths=st.lists(st.sampled_from([0, 1, 64, 129, 260]), min_size=1, max_size=3),
    processors=st.integers(1, 9),
    padding=st.integers(0, 9),
)
def test_any_batch_on_any_card(target, lengths, processors, padding):
    lengths = [*lengths, *[1] * 33 * (processors == 9), 200]
    problem = forgetful(target, lengths, target.pick(3, model=1), padding=padding)
    results, warm_ups, _ = replayed(target, problem, processors)
    oracle.assert_same_bits(results, uncut(target, problem))
    assert all(warm_ups)
