"""What a serving loop relies on: prepared calls, one launch and no late compile."""

import subprocess

import pytest
import torch
from torch.overrides import TorchFunctionMode

import flashinfer_like
from harness import oracle
from harness.calls import needing_copies
from harness.gdn import GPU_ROUTES
from harness.targets import EVERY_BACKEND, on, recorded_modules


def next_step(target, problem):
    """Rewrite an engine step's values, lengths and slots in place."""
    problem["v"].copy_(target.normal(*problem["v"].shape))
    offsets = problem["cu_seqlens"]
    offsets[1:] = (offsets.diff().roll(1) * 7 // 8).cumsum(0)
    for name in ("state_indices", "output_state_indices", "has_initial_state", "prefix_lens"):
        problem[name].copy_(problem[name].roll(1))
    problem["output"].fill_(torch.nan)


def test_every_option_in_one_call(target):
    target.verify(target.engine_step())


@pytest.mark.parametrize("copies", [False, True], ids=["in_place", "copied"])
def test_a_prepared_call_reads_current_contents(target, copies):
    problem = target.engine_step()
    if copies:
        problem = needing_copies(problem)
    written = [oracle.storage(problem[name]) for name in ("output", "output_state")]
    before = [buffer.clone() for buffer in written]
    prepared = target.prepare(problem | {"cu_seqlens_cpu": problem["cu_seqlens"].tolist()})
    oracle.assert_same_bits(written, before)
    for _ in range(3):
        target.verify(problem, prepared.run)
        next_step(target, problem)


class NewTensors(TorchFunctionMode):
    """Lists the torch calls that return memory which was not among their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not any(result is x for x in args):
            self.calls.append(function.__name__)
        return result


def test_a_prepared_run_allocates_nothing(target):
    def gpu_allocations():
        return target.backend == "cuda" and torch.cuda.memory_stats()["allocation.all.allocated"]

    problem = needing_copies(target.problem()) | {"output_state": None}
    with NewTensors() as preparing:
        prepared = flashinfer_like.prepare_gdn_prefill(**problem | target.route)
    before = gpu_allocations()
    with NewTensors() as running:
        first, second = prepared.run(), prepared.run()
    assert preparing.calls and not running.calls
    assert gpu_allocations() == before
    assert first[1] is second[1]


@on(*EVERY_BACKEND)
def test_a_call_prepared_in_inference_mode_runs_outside_it(target):
    problem = needing_copies(target.problem([20]))
    problem["v"].requires_grad_()
    with torch.inference_mode():
        prepared = target.prepare(problem)
    output, _ = target.verify(problem, prepared.run)
    assert not output.requires_grad


def test_a_new_shape_or_option_never_compiles(target, monkeypatch):
    target.call(target.problem([1], heads=(1, 1)))
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **_: pytest.fail(f"started {args}"))
    with recorded_modules() as loaded:
        target.call(target.problem([1], heads=(1, 1)))
        target.call(target.problem([target.pick(200, cuda=9000)], heads=(3, 1)) | {"g": None})
        target.call(target.engine_step([5, 70], heads=(1, 3)))
    assert len(loaded) == 1


@on("cuda-plain", "cuda-cp")
def test_a_fused_call_launches_no_kernel_but_ours(target):
    problem = target.engine_step() | target.route | {"output": None}
    flashinfer_like.chunk_gated_delta_rule(**problem)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        flashinfer_like.chunk_gated_delta_rule(**problem)
        torch.cuda.synchronize()
    on_gpu = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert len(on_gpu) == 1
    assert set(on_gpu) <= {"gdn_prefill_chunks", "gdn_prefill_direct"}


@on(*GPU_ROUTES)
def test_tensors_on_a_device_that_is_not_current(target):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a second GPU")
    problem = target.problem()
    moved = {name: x.to("cuda:1") for name, x in problem.items() if isinstance(x, torch.Tensor)}
    target.verify(problem | moved)
    assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="v is on cuda:1"):
        target.call(problem | {"v": moved["v"]})
