"""What happens above the kernels: errors, conventions, compilation and plans."""

import itertools
import re

import pytest
import torch

import bench
import flashinfer_like
from flashinfer_like.dispatch import Device, PrefillShape, limits
from flashinfer_like.dispatch.cuts import likely_longest
from flashinfer_like.dispatch.kda import KEY_DIMS, VALUE_DIMS, plan_kda
from harness import oracle
from harness.kda import GPU, RULES, function_for
from harness.targets import on, recorded_modules

H200 = Device("sm_90a", 132, "NVIDIA H200")
MISTAKES = [
    ("g", lambda p: p["g"][..., 0], ValueError, "g has shape [20, 2]; it must be [tokens=20, h"),
    ("g", lambda p: p["g"].double(), TypeError, "g has dtype torch.float64"),
    ("g", lambda p: p["g"].requires_grad_(), ValueError, "g requires grad, so output must be None"),
    ("beta", lambda p: p["beta"][..., 0], ValueError, "beta has shape [20, 2]; it must be"),
    ("beta", lambda p: p["beta"].int(), TypeError, "beta has dtype torch.int32"),
    ("w", lambda p: p["beta"], ValueError, "it must be [tokens=20, heads=2, V=128]"),
    ("w", lambda p: 1.0, TypeError, "w is a float"),
    ("w", lambda p: p["w"].to("meta"), ValueError, "w is on meta"),
    ("q", lambda p: None, TypeError, "q is a NoneType"),
    ("k", lambda p: p["k"].repeat(1, 3, 1), ValueError, "have 1, 3 and 2 heads"),
    ("scale", lambda p: [1], TypeError, "scale is a list"),
    ("max_seqlen", lambda p: 2.5, TypeError, "max_seqlen is a float"),
    ("initial_state", lambda p: p["initial_state"].mT, ValueError, "initial_state has shape"),
    ("g", lambda p: p["output_state"][0, :, :20].transpose(0, 1), ValueError, "overlaps g"),
]


@on("cpu")
@pytest.mark.parametrize(("name", "change", "kind", "message"), MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(target, name, change, kind, message):
    problem = target.problem(lengths=[20], sizes=(64, 128))
    function_for(problem)(**problem)  # A mistake must not slip through a remembered call.
    problem["output"].fill_(7)
    with pytest.raises(kind, match=re.escape(message)):
        function_for(problem)(**problem | {name: change(problem)})
    assert (problem["output"] == 7).all()


@on("cpu")
def test_kda_refuses_a_beta_for_each_channel(target):
    problem = target.problem(lengths=[5])
    del problem["w"]
    with pytest.raises(ValueError, match=re.escape("it must be [tokens=5, heads=2]")):
        flashinfer_like.chunk_kda(**problem)


@on("cpu", GPU)
@RULES
def test_check_mode_names_bad_contents(target, rule, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    problem = target.problem(rule, [5, 4], padding=2)
    problem["g"][9:] = 1
    target.verify(problem)
    for change, message in [
        ({"g": problem["g"].exp()}, r"g\[0, 0, 0\] is .* as a logarithm"),
        ({"beta": -problem["beta"]}, r"beta\[0, 0.*must lie in \[0, 2\]$"),
        ({"cu_seqlens": target.tensor([0, 5, 4])}, r"cu_seqlens\[2\] is 4"),
        ({"state_indices": target.tensor([1, 1])}, "slots must differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.call(problem | change)


@on("cpu")
def test_flashinfers_conventions(target):
    problem = target.problem(lengths=[9])
    untouched = oracle.bits(problem["output_state"]).clone()
    with pytest.warns(UserWarning, match="output_final_state"):
        assert target.call(problem | {"output_final_state": False}) is problem["output"]
    assert torch.equal(oracle.bits(problem["output_state"]), untouched)
    wide = {name: problem[name].float() * (1 + 2**-12) for name in ("beta", "w")}
    oracle.assert_same_bits(target.results(problem | wide), target.results(problem))
    narrow = {"initial_state": problem["initial_state"].bfloat16()}
    assert target.results(problem | narrow)[1].dtype == torch.bfloat16


@on("cpu", GPU)
@pytest.mark.parametrize("name", ["v", "w"])
def test_the_output_may_overwrite_an_input(target, name):
    problem = target.problem(lengths=[40])
    expected = target.results(problem)
    oracle.assert_same_bits(target.call(problem | {"output": problem[name]}), expected)


@on("cpu", "model", GPU)
def test_repeated_calls_of_both_rules_stay_apart(target):
    for rule in ("gdn2", "gdn2", "kda", "kda", "gdn2"):
        problem = target.problem(rule, [18], sizes=(64, 64))
        target.verify(problem, lambda problem=problem: function_for(problem)(**problem))


@on("cpu", GPU)
def test_warmup_follows_the_key_size(target):
    with recorded_modules() as warmed:
        flashinfer_like.warmup(target.device, key_dim=64, decode=False, channel_gates=True)
    with recorded_modules() as used:
        for rule in ("gdn2", "kda"):
            target.call(target.problem(rule, sizes=(64, 128)))
    assert used and used <= warmed


def shape_of(lengths, sizes=(128, 128), dtype="bf16"):
    return PrefillShape(sum(lengths), len(lengths), max(lengths), 32, 32, 32, *sizes, dtype, 0)


def test_v_is_split_only_where_sms_would_idle():
    def splits(device):
        plans = (plan_kda(shape_of(x), device, True) for x in ([1024] * 32, [8192] * 2, [8192]))
        return [plan.launch_args.split_values for plan in plans]

    assert splits(H200) == [0, 1, 1] and splits(Device("sm_100a", 132)) == [0, 1, 2]
    assert [likely_longest(8192, sequences) for sequences in (0, 1, 64)] == [8192, 8192, 1024]


def test_each_card_and_head_size_has_a_plan_of_its_own():
    cases = itertools.product(limits.SHARED_BYTES, KEY_DIMS, VALUE_DIMS, ([8192], [99] * 99))
    for arch, key_dim, value_dim, lengths in cases:
        plan = plan_kda(shape_of(lengths, (key_dim, value_dim)), Device(arch, 82), True)
        _, split, preparers, slots, *_ = plan.launch_args
        rows = value_dim >> split
        assert plan.variant == f"bf16_k{key_dim}" and 32 <= rows <= 128
        assert 2 <= preparers <= min(slots, 15 - rows // 16)
        used = 4096 + 64 * key_dim * preparers + slots * (2048 + 32 * (3 * key_dim + 2 * rows))
        assert used <= limits.SHARED_BYTES[arch]


def test_a_gpu_refuses_other_sizes_and_dtypes():
    with pytest.raises(ValueError, match="64 or 128 for k, and 64, 128 or 256 for v"):
        plan_kda(shape_of([9], (96, 192)), H200, False)
    with pytest.raises(TypeError, match="CUDA supports bf16 and fp16"):
        plan_kda(shape_of([9], dtype="fp32"), H200, False)


def test_the_benchmark_runs(capsys):
    command = "kda --device cpu --heads 1 --lengths 20+3 --head-size 16/8 --repeats 1"
    assert bench.main(command.split()) == 0
    assert re.search(
        r"20\+3 at 16/8 +gdn2 +mixed +\d.*\n.* kda +mixed +\d", capsys.readouterr().out
    )
