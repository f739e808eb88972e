"""`selftest`: that its cases reach every kernel and can fail, and that it survives its worker."""

import math
import os
import re
from collections import defaultdict

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.cli import main
from flashinfer_like.cli.selection import EVERYTHING, Selection
from flashinfer_like.cli.selftest import cases, trial, watch, worker
from flashinfer_like.cli.selftest.comparison import Bound, compare
from flashinfer_like.cli.selftest.messages import Outcome, Refusal, Request
from flashinfer_like.cli.selftest.problems import Draw, Problem
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.attention import LaunchArgs as AttentionArgs
from flashinfer_like.dispatch.attention.backward import BackwardArgs
from flashinfer_like.dispatch.gdn import hopper, portable
from flashinfer_like.dispatch.kda import LaunchArgs as KdaArgs
from flashinfer_like.jit import BuildError, loader, manifest
from harness.attention import plan_of

CPU = Device("cpu", 2)
NORM = Selection(("norm",), ("bf16",))


def served(selection, launcher=None, device="cpu"):
    """What a worker sends, run in this process."""
    messages = []
    with runtime.steered(launcher):
        worker.serve(Request(device, selection, 2), messages.append)
    return messages


def outcomes(selection, launcher=None):
    found = [message for message in served(selection, launcher) if isinstance(message, Outcome)]
    return dict(zip(cases.select(selection, CPU), found, strict=True)) if found else {}


def test_every_case_passes_on_the_cpu_and_together_they_call_every_module():
    results = outcomes(EVERYTHING)
    assert [(case.name, x.faults) for (case, _), x in results.items() if x.faults] == []
    called = {module for outcome in results.values() for module in outcome.modules}
    targets = EVERYTHING.targets(manifest.verify(), "cpu")
    assert called == {f"{module}, variant {variant}" for module, variant, _ in targets}


@pytest.mark.cuda
def test_every_case_passes_on_this_card_portable_or_not(capsys):
    assert main(["selftest", "--device", "cuda"]) == 0
    assert re.search(r"^(\d+) of \1 cases passed", capsys.readouterr().out, re.MULTILINE)


def launches(arch, dtypes):
    """By (module, variant, arch), the arguments of the launches that the cases would make."""
    device, found = Device(arch, 132), defaultdict(list)

    def launcher(*target):
        return lambda *arguments: found[target].append(arguments[-20:])

    for case, dtype in cases.select(Selection(dtypes=dtypes), device):
        problem = case.pose(Draw(case.name, dtype, device))
        tracked = [
            problem.arguments[x].requires_grad_() for x in problem.gradients if case.backward
        ]
        with runtime.steered(launcher, **device._asdict() | case.steering(device)):
            first, *_ = problem.ours(**problem.arguments)
            if tracked:
                torch.autograd.grad(first, tracked, first.detach())
    return found


@pytest.mark.parametrize(("arch", "dtypes"), [("sm_90a", ("bf16",)), ("sm_86", ("fp16", "fp32"))])
def test_a_card_s_cases_reach_each_of_its_modules_and_routes(arch, dtypes):
    found = launches(arch, dtypes)
    assert set(found) == set(Selection(dtypes=dtypes).targets(manifest.verify(), arch))

    def both_ways(module, kind, *fields):
        calls = [call for target in found if target[0] == module for call in found[target]]
        for field in fields:
            assert {bool(getattr(plan_of(call, kind), field)) for call in calls} == {False, True}

    both_ways("gdn_prefill_portable", portable.LaunchArgs, "segment_chunks", "shortest_part")
    both_ways("kda_prefill_cuda", KdaArgs, "segment_chunks", "shortest_part", "replays")
    both_ways("attention_generic", AttentionArgs, "segment_keys")
    if arch == "sm_90a":
        choices = "segment_chunks", "shortest_part", "split_values", "device_chooses"
        both_ways("gdn_prefill_hopper", hopper.LaunchArgs, *choices)
        both_ways("attention_hopper", AttentionArgs, "segment_keys")
        both_ways("attention_backward_hopper", BackwardArgs, "one_pass")


def test_every_case_fails_on_a_kernel_whose_last_write_is_off(monkeypatch):
    """The fault is 5% in what a case reads last, which with a backward pass is a gradient."""
    run = trial.Trial.run

    def spoiled(self, place):
        first, second = run(self, place)
        return [first, [*second[:-1], second[-1] * 1.05]]

    monkeypatch.setattr(trial.Trial, "run", spoiled)
    monkeypatch.setattr(trial, "OTHER_DRAWS", 1)
    results = outcomes(Selection(dtypes=("bf16",)))
    assert {case.family for case, _ in results} >= {"gdn", "kda", "attention", "norm"}
    for (case, _), outcome in results.items():
        (fault,) = outcome.faults
        assert ", repeated call: error " in fault and fault.startswith("gradient") == case.backward


@pytest.mark.parametrize(("noise", "wrong"), [(1e-3, False), (0.1, True)])
def test_a_gradient_that_cancels_by_chance_is_held_to_its_usual_size(noise, wrong):
    """The gradient of x is the sum of the results' two, weighted to cancel in the first draw."""
    first, second = trial._grads_for([torch.zeros(2)], 0)[0].tolist()
    weights = torch.tensor([second, -first])
    bounds = ({name: Bound(1e-2, whole=True)} for name in ("output", "x"))
    posed = trial.Trial(Problem(None, lambda x: x * weights, {"x": torch.ones(1)}, *bounds), True)
    faults, _ = posed.judge([[weights, torch.tensor([noise])]] * 2)
    assert bool(faults) == wrong


def test_a_kernel_that_writes_nothing_gives_nan_and_not_an_earlier_answer():
    results = outcomes(NORM, lambda *_: lambda *_: None)
    assert {x.faults[0].split(" in ")[0] for x in results.values()} == {
        "output, first call: error nan"
    }
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_cold_module_is_compiled_once_before_the_cases_and_its_failure_spares_others(monkeypatch):
    real, attempts = runtime.launcher, []

    def launcher(module, *rest):
        attempts.append(module)
        if module == "conv_backward_cpu":
            raise BuildError("g++ failed.", "Read the log.")
        return real(module, *rest)

    monkeypatch.setattr(loader, "find_built", lambda _: None)
    results = outcomes(Selection(("conv",), ("fp32",)), launcher)
    assert sorted(attempts[:2]) == ["conv_backward_cpu", "conv_cpu"]
    assert attempts.count("conv_backward_cpu") == 1
    for (case, _), outcome in results.items():
        assert outcome.faults == ["g++ failed.\nRead the log."] * case.backward


def test_an_exception_in_a_launch_is_that_case_s_fault():
    def launch(*_):
        raise RuntimeError("an illegal memory access")

    faults = [outcome.faults[0] for outcome in outcomes(NORM, lambda *_: launch).values()]
    assert len(faults) > 1
    assert all(fault.startswith("RuntimeError: an illegal memory access") for fault in faults)


def test_a_device_that_is_absent_or_has_no_kernel_is_refused():
    (refusal,) = served(EVERYTHING, device="cuda:99")
    assert refusal.cause.startswith("--device is 'cuda:99'; torch sees cpu")
    with runtime.steered(arch="sm_70", card="old card"):
        assert "old card has no kernels" in served(EVERYTHING)[0].cause
    with runtime.steered(arch="sm_80"):
        cause = "sm_80 has no kernel for --op gdn --dtype fp32"
        assert served(Selection(("attention", "gdn"), ("fp32",))) == [Refusal(cause)]


# The norm's cases differ in their size. The first one's module is slow to compile, the second one's
# kernel blocks with the interpreter's lock held, and the third one's errs in one row.
PLANTED = """
import ctypes, time
from flashinfer_like._core import runtime
from flashinfer_like.cli.selftest import worker

real, delays = runtime.launcher, [1.5]

def launcher(*module):
    run = real(*module)
    if first == 0 and delays:
        time.sleep(delays.pop())

    def launch(x, gate, weight, output, *rest):
        if x.shape[-1] == 264:
            ctypes.PyDLL(None).pause()
        run(x, gate, weight, output, *rest)
        if x.shape[-1] == 2048:
            output[7, 1] *= 1.02

    return launch

def serve(request, send, serve=worker.serve):
    global first
    first = request.first
    real("norm_cpu", "default", "cpu")
    with runtime.steered(launcher):
        serve(request, send)

worker.serve = serve
worker.main()
"""


def test_a_planted_hang_and_fault_are_reported_and_a_slow_compile_is_no_hang(monkeypatch, capsys):
    monkeypatch.setattr(watch, "WORKER", PLANTED)
    options = "--device cpu --op norm --dtype bf16"
    assert main(f"selftest {options} --no-backward --timeout 1.2".split()) == 1
    progress, report = capsys.readouterr().out.split("bug report")
    assert re.findall(r"\[(\d)/3\] .*: (ok|FAILED)", progress) == [
        ("1", "ok"),
        ("2", "FAILED"),
        ("3", "FAILED"),
    ]
    facts, hang, fault, result = report.split("\n\n")
    for label in ("package", "python", "tvm-ffi", "device     cpu", "compiler   /"):
        assert f"\n{label}" in facts
    assert torch.__version__ in facts
    assert hang.splitlines() == [
        "case       norm bf16 size 264, sigmoid",
        "modules    norm_cpu, variant default",
        "fault      hung in its kernels: no answer in 1.2 s",
        f"repeat     flashinfer-like selftest {options}",
    ]
    assert re.search(r"output, first call: error \S+e-02 in row 7, head 1, bound 3.92e-03", fault)
    assert result == "result     FAILED: 1 of 3 cases passed\n"


@pytest.fixture
def scripted(monkeypatch, capsys, tmp_path):
    """Runs the command with a worker that needs no torch, and does `action` in each case."""

    def run(action, status=1, start="pass"):
        program = f"""
import os, signal, time
from multiprocessing.connection import Connection
from flashinfer_like.cli.selftest.messages import *
print(os.getpid(), file=open({str(tmp_path / "workers")!r}, "a"), flush=True)
pipe = Connection(int(sys.argv[1]))
first = pipe.recv().first
{start}
pipe.send(Agenda("cuda:0", {{"device": "a card"}}, [("gdn", "bf16", x) for x in "abcde"]))
for index in range(first, 5):
    pipe.send(Phase("kernels", ("a module",)))
    {action}
    pipe.send(Outcome([], (), 0.5))
"""
        monkeypatch.setattr(watch, "WORKER", program)
        assert main(["selftest", "--timeout", "0.1" if "sleep" in action else "60"]) == status
        return capsys.readouterr().out

    yield run
    for pid in (tmp_path / "workers").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_clean_run_shows_its_progress_and_no_report(scripted):
    lines = scripted("pass", status=0).splitlines()
    assert lines[:2] == ["Testing 5 cases on a card.", "[1/5] gdn bf16 a: ok, at 50% of its bound"]
    assert len(lines) == 7 and lines[-1].startswith("5 of 5 cases passed")


def test_a_crash_costs_only_its_case(scripted):
    output = scripted("index == 1 and os.kill(os.getpid(), signal.SIGKILL)")
    assert "case       gdn bf16 b\nmodules    a module\n" in output
    assert "crashed in its kernels: the process ended on signal 9" in output
    assert "FAILED: 4 of 5 cases passed" in output


def test_the_third_hang_ends_the_run(scripted):
    output = scripted("time.sleep(600)")
    assert "case       gdn bf16 a\n           gdn bf16 b\n           gdn bf16 c\nmodules" in output
    assert "3 cases hung, so the remaining cases did not run" in output


def test_a_worker_that_cannot_start_is_a_failure(scripted):
    output = scripted("pass", start="exit(3)")
    assert "before its first case: the process exited with status 3" in output
    assert "FAILED: no case ran" in output


def test_a_worker_s_refusal_is_bad_usage(scripted, capsys):
    with pytest.raises(SystemExit, match="2"):
        scripted("pass", start="pipe.send(Refusal('no such device')); time.sleep(600)")
    assert "error: no such device" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "change", "text"),
    [
        (slice(0, 1), 0.02, "error 2.00e-02 in sequence 0, head 1, bound 1.00e-02; 1 of 6"),
        (slice(900, 901), 0.1, "error 1.00e-01 in row 900, head 1, bound 5.00e-02"),
        (slice(5, 6), math.nan, "error nan in sequence 2, head 1"),
        (slice(1002, None), 1e-30, "rows from 1000 on belong to no sequence"),
    ],
)
def test_no_sequence_head_or_row_hides_behind_the_others(rows, change, text):
    expected = torch.ones(1003, 2, 4, dtype=torch.float64)
    expected[1000:], expected[3, 0, 0] = 0, -math.inf
    found, bound = expected.float(), Bound(1e-2, (0, 1, 1, 1000))
    assert compare(found, expected, bound)[0] == 0
    found[rows, 1] += change
    share, said = compare(found, expected, bound)
    assert share > 1 and said.startswith(text)
    assert compare(found[1:], expected, bound)[0] == math.inf
