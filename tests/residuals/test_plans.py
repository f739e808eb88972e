"""The plan for every card, and the benchmark that sweeps it."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bench
from flashinfer_like.attention_residuals import attend_blocks, merge_partial
from flashinfer_like.cli.bench import residuals
from flashinfer_like.cli.measuring.timing import WallTimer
from flashinfer_like.dispatch import Device, limits
from flashinfer_like.dispatch.residuals import IN_REGISTERS, ResidualsShape, choose, plan_residuals
from flashinfer_like.jit import manifest
from harness.residuals import PHASES
from harness.targets import on

SMALL = ["residuals", "--device", "cpu", "--tokens", "300", "--width", "16", "--repeats", "1"]


@given(
    merge=st.booleans(),
    backward=st.booleans(),
    counts=st.tuples(st.integers(1, 64), st.integers(1, 128)) | st.just((64, 128)),
    width=st.integers(1, 1024).map(lambda n: 8 * n) | st.just(8192),
    dtype=st.sampled_from(["bf16", "fp16", "fp32"]),
    arch=st.sampled_from(list(limits.SHARED_BYTES)),
)
def test_every_shape_fits_every_card(merge, backward, counts, width, dtype, arch):
    shape = ResidualsShape(merge, backward, *((1, 1) if merge else counts), 10**5, width, dtype)
    plan = plan_residuals(shape, Device(arch, 100))
    assert (plan.module, plan.variant, arch) in manifest.verify().targets()
    assert plan.launch_args[-1] <= limits.SHARED_BYTES[arch]
    # The workspace does not grow with the tokens.
    assert plan_residuals(replace(shape, tokens=10**9), Device(arch, 100)) == plan


@pytest.mark.parametrize("width", [1024, 4096, 7168])
def test_a_backward_pass_with_one_query_shares_rows_that_fit_on_the_chip(width):
    choice = choose(ResidualsShape(False, True, 9, 1, 0, width, "bf16"), Device("sm_90a", 132))
    assert choice.stages > 0 and choice.team_warps > 1


def test_few_rows_get_their_own_kernels_where_those_can_run():
    def few(backward, sources, queries, width=1024):
        shape = ResidualsShape(False, backward, sources, queries, 0, width, "bf16")
        return choose(shape, Device("sm_90a", 132)).few

    assert few(False, 1, 1) == IN_REGISTERS and few(False, 1, 1, 256) == 1
    assert all(few(True, n, q) for n in (1, 4) for q in range(1, 9))
    assert not (few(False, 8, 8) or few(True, 9, 1) or few(True, 1, 9) or few(True, 1, 8, 4096))


def test_an_unknown_card_is_refused():
    with pytest.raises(ValueError, match="the device is sm_75"):
        plan_residuals(residuals.SHAPES[0], Device("sm_75", 40))


@on("model")
@PHASES
def test_the_plan_for_a_card_with_little_shared_memory(target, phase):
    import host_model

    with host_model.installed(sm_count=2, arch="sm_86"):
        target.problem(phase, (3,), 8192, torch.float32, sources=4).verify()


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_peer_is_timed_and_compared(monkeypatch, capsys, factor, status):
    peer = SimpleNamespace(
        phase_1_batched_attention_triton_op=attend_blocks,
        phase_2_online_softmax_merge_triton_op=lambda *x, eps: factor * merge_partial(*x, eps),
    )
    monkeypatch.setitem(sys.modules, "flash_attn_res", peer)
    assert bench.main([*SMALL, "--peers", "flash-attn-res"]) == status
    rows = [row.split() for row in capsys.readouterr().out.splitlines() if " both " in row]
    assert [row[0] for row in rows] == ["merge", "attend"]
    assert not any("-" in row for row in rows)


@pytest.mark.parametrize("option", [["--phases", "8"], ["--width", "12"], ["--sweep", "3"]])
def test_bad_options_are_refused(option):
    with pytest.raises(SystemExit):
        bench.main([*SMALL, *option])


def test_minimal_bytes_are_those_of_the_tensors():
    for shape in residuals.SHAPES:
        shape = replace(shape, tokens=3)
        problem = residuals.Problem(shape, torch.device("cpu"))
        inputs = sum(x.nbytes for x in problem.inputs) - problem.inputs[1].nbytes
        results = sum(x.nbytes for x in problem.grads)
        assert residuals.minimal_bytes(shape) == inputs + results
        assert residuals.minimal_bytes(replace(shape, backward=True)) == 2 * inputs + results


@on("model")
def test_the_sweep_runs_different_plans(target):
    for shape in residuals.SHAPES[:2]:
        problem = residuals.Problem(replace(shape, tokens=2, width=128), target.device)
        rows = list(residuals.sweep(problem, 2, WallTimer(target.device, 1), rate=1.0))
        assert len({row[1:-2] for row in rows}) == len(rows) >= 10
