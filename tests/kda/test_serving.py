"""What an engine needs of both rules: raw gates, slots, checkpoints, cuts and prepared calls."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape
from flashinfer_like.dispatch.kda import plan_kda
from harness import oracle
from harness.kda import GPU, GPU_CUT, PER_TOKEN, RULES, nth_split
from harness.targets import DTYPES, on, unit

CUT = ("model-cut", GPU_CUT, "cuda-portable-cp", "cuda-portable-old-cut")
SMALL = {"sizes": (64, 64)}


@pytest.mark.parametrize("bound", [None, -5.0])
@pytest.mark.parametrize(
    ("rule", "dtype", "key_dim"),
    [("kda", torch.bfloat16, 128), ("kda", torch.float32, 64), ("gdn2", torch.float16, 128)],
    ids=str,
)
def test_raw_gates_and_logits(target, rule, dtype, key_dim, bound):
    problem = target.problem(rule, [37, 5], sizes=(key_dim, 64))
    problem |= target.raw_gates(problem) | {"lower_bound": bound}
    problem["g"] = problem["g"].to(dtype)
    problem["g"][3, :, ::5], problem["g"][4, :, 1::5] = math.inf, -math.inf
    problem["g"][20, :, 2::5] = 200
    expected = [x.clone() for x in target.verify(problem)]
    flat = problem["dt_bias"].flatten()
    oracle.assert_same_bits(target.results(problem | {"dt_bias": flat}), expected)
    target.verify(problem | {"dt_bias": None})


@on("cpu", "model", GPU)
@pytest.mark.parametrize("a_log", [-5.0, 0.0, 7.0])
def test_raw_gates_whose_product_outgrows_a_step(target, a_log):
    """Each step has one channel that does so, a quarter of a step later than the one before."""
    problem = target.problem("kda", [80], (1, 1), **SMALL)
    problem |= target.raw_gates(problem)
    problem["A_log"].fill_(a_log)
    problem["dt_bias"] -= max(a_log, 0)
    for step in range(4):
        problem["g"][20 * step : 20 * step + 2, :, 9 * step] = 60
    target.verify(problem)


@on("cpu", "model", GPU)
def test_a_slow_raw_gate_keeps_its_digits(target):
    """With no updates the state only decays, by softplus(x) a token, from 1e-7 to 0.05."""
    problem = target.problem("kda", [160], (1, 1), **SMALL)
    problem |= target.raw_gates(problem) | {"beta_is_logit": False}
    problem["g"].zero_(), problem["beta"].zero_(), problem["A_log"].zero_()
    problem["dt_bias"] = torch.linspace(-16, -3, 64, device=target.device)[None]
    kept = target.results(problem)[1] / problem["initial_state"]
    right = (-160 * problem["dt_bias"].double().exp().log1p()).exp()
    assert (kept / right - 1).abs().max() < 1e-4


@on("cpu", "model", "model-cut", GPU, *CUT[1:])
@RULES
def test_every_option_at_once(target, rule):
    lengths = target.pick([200, 0, 1, 51], cuda=[1500, 0, 1, 51, 700])
    target.verify(target.engine_step(rule, lengths, target.pick((1, 1), cuda=(2, 4)), **SMALL))


@on("cpu", "model", GPU)
def test_a_checkpoint_has_the_bits_of_a_final_state(target):
    """The second is also the final state, so that one step has two places to store."""
    problem = target.problem("kda", [128], (1, 1), **SMALL)
    kept = target.pool(problem, 2)
    starts = target.offsets([2])
    checkpoints = {"state_checkpoints": kept, "checkpoint_cu_starts": starts}
    _, final = target.verify(problem | checkpoints | {"checkpoint_every_n_tokens": 64})
    first = target.results(problem | oracle.tokens(problem, 0, 64) | {"cu_seqlens": None})[1]
    oracle.assert_same_bits([kept], [torch.cat([first, final])])


@on(*CUT)
@DTYPES
@pytest.mark.parametrize("sizes", [(128, 128), (64, 128)], ids=str)
def test_what_slow_channels_remember_crosses_the_cuts(target, dtype, sizes):
    lengths = target.pick([9000, 70], model=[270])
    problem = target.problem("gdn2", lengths, (1, 1), dtype=dtype, sizes=sizes)
    problem["beta"] /= 16
    problem["g"][100, :, ::3] = -math.inf
    cut = [x.clone() for x in target.verify(problem)]
    whole = target.results(problem | {"use_cp": False})
    assert not torch.equal(cut[1], whole[1])
    oracle.assert_same_bits(target.results(problem | {"batch_invariant": True}), whole)


@on(*CUT)
@pytest.mark.parametrize("case", ["beta near 2", "long keys", "huge state", "strong"])
def test_hard_inputs_cross_the_cuts(target, case):
    problem = target.problem("kda", [target.pick(3000, model=260)], (1, 1), **SMALL)
    k = problem["k"]
    if case == "beta near 2":
        problem["beta"].fill_(1.9)
        k.copy_(unit(target.normal(1, 1, 64) + 0.3 * target.normal(*k.shape)))
    elif case == "long keys":
        problem |= {"k": 4 * k, "beta": problem["beta"] / 16}
    elif case == "huge state":
        problem["initial_state"] *= 1e30
    else:
        problem["g"] = -5 * target.normal(*k.shape).sigmoid()
    target.verify(problem)


@on("model-cut", GPU_CUT)
def test_fixed_cuts_give_the_same_bits_with_any_split_and_schedule(target):
    problem = target.problem("kda", [target.pick(900, model=300)], (1, 1), sizes=(64, 128))
    problem["_cp_chunk_len"] = 64
    expected = target.results(problem)
    for choice, sms in enumerate((2, 7, 12)):
        with nth_split(choice), runtime.steered(processors=sms):
            oracle.assert_same_bits(target.results(problem), expected)


@on("model-cut", GPU_CUT)
def test_a_nan_does_not_cross_to_a_cut_neighbour(target):
    problem = target.problem("kda", [200, 200], (1, 1), **SMALL)
    expected = target.results(problem)
    for name in problem.keys() & PER_TOKEN:
        problem[name][:200] = math.nan
    output, states = target.results(problem)
    oracle.assert_same_bits([output[200:], states[1]], [expected[0][200:], expected[1][1]])


@on("cpu", GPU_CUT)
@RULES
def test_a_prepared_call_reads_the_current_contents(target, rule):
    problem = target.engine_step(rule, [150, 9], **SMALL)
    problem["dt_bias"] = problem["dt_bias"].flatten()
    prepared = target.prepare(problem)
    for lengths in ([150, 9], [3, 140]):
        problem["cu_seqlens"].copy_(target.offsets(lengths))
        problem["dt_bias"] += 1
        target.verify(problem, prepared.run)


@on("cpu")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A_log": None}, "A_log is None; use_gate_in_kernel=True needs it"),
        ({"use_gate_in_kernel": False}, "A_log was given; it must be None without"),
        ({"use_gate_in_kernel": False, "A_log": None, "dt_bias": None}, "lower_bound is -5"),
        *(
            ({"lower_bound": x}, "must be (negative|finite)")
            for x in (0.0, 5.0, -math.inf, math.nan)
        ),
        ({"dt_bias": torch.zeros(2)}, r"dt_bias has shape \[2\]"),
        ({"dt_bias": torch.zeros(64)}, "dt_bias has shape"),
        ({"beta": None}, "beta is None; beta_is_logit=True needs it"),
        ({"checkpoint_every_n_tokens": 16}, "multiple of 64"),
        ({"use_cp": "yes"}, "use_cp"),
    ],
)
def test_a_fused_option_that_lacks_something_is_named(target, change, message):
    problem = target.engine_step("kda", [5], **SMALL) | {"lower_bound": -5.0}
    with pytest.raises((TypeError, ValueError), match=message):
        target.call(problem | change)


def planned(heads, lengths, value_dim=128, **route):
    sizes = sum(lengths), len(lengths), max(lengths), heads, heads, heads, 128, value_dim
    return plan_kda(PrefillShape(*sizes, "bf16", 0), Device("sm_90a", 132), False, **route)


def test_cuts_are_opt_in_and_only_where_sms_would_idle():
    assert planned(8, [8192]).route == "plain"
    assert planned(8, [8192], use_cp="auto").route == "cp"
    assert planned(32, [1024] * 32, use_cp="auto").route == "plain"
    assert planned(32, [1024] * 32, use_cp=True).route == "cp"
    assert planned(8, [8192], 64, use_cp=True).route == "plain"


def test_replays_are_opt_in_and_keep_away_from_fixed_cuts():
    def replays(heads, lengths, **route):
        return planned(heads, lengths, **route).launch_args.replays

    assert replays(8, [8192], use_cp="auto") and replays(32, [8192], use_cp="auto")
    assert not replays(8, [8192]) and not replays(32, [1024] * 32, use_cp="auto")
    assert not replays(8, [8192], use_cp=True, cp_chunk_len=512)
    assert not replays(8, [8192], use_cp=True, batch_invariant=True)


@given(
    heads=st.integers(1, 128),
    lengths=st.lists(st.integers(0, 50_000), min_size=1, max_size=40),
    use_cp=st.sampled_from(["auto", True]),
)
def test_the_workspace_is_bounded(heads, lengths, use_cp):
    assert planned(heads, lengths, use_cp=use_cp).workspace_bytes < 80 * 2**20
