"""The tuner on every other operation: real kernels on the host model, under a made-up clock."""

import math

import pytest
import torch

import host_model
from flashinfer_like import cli, tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.cli.tune import command, differences, operations
from flashinfer_like.cli.tune.operations.base import Draw
from flashinfer_like.dispatch.entries import OPERATIONS, Winners
from harness.targets import intercepted, recorded_launches

CPU = torch.device("cpu")
# For each list of the file but the usual prefills': a run that fills it, and the card's SMs.
RUNS = {
    "gdn_portable_prefill": ("--backend portable --lengths 1", 2),
    "gdn_hopper_backward": ("--op backward --fused --lengths 70", 8),
    "gdn_portable_backward": ("--op backward --head-size 32/64 --lengths 70", 4),
    "kda_backward": ("--op backward --rule kda --head-size 64 --lengths 70", 4),
    "gdn2_backward": ("--op backward --rule gdn2 --fused --head-size 64 --lengths 70", 4),
    "gdn_decode": ("--op decode --lengths 1x3", 2),
    "gdn_steps": ("--op drafts --draft-tokens 2 --state bf16 --lengths 1", 2),
    "kda_steps": ("--op decode drafts --rule kda --draft-tokens 2 --lengths 1", 2),
    "attention": ("--op attention --lengths 20", 2),
    "paged_attention": ("--op paged-attention --context 20 --lengths 20+3", 2),
    "attention_backward": ("--op attention-backward --heads 1/2 --head-size 64 --lengths 9", 2),
    "conv": ("--op conv --channels 8 --lengths 70+3", 2),
    "conv_backward": ("--op conv-backward --channels 8 --lengths 200", 2),
    "norm": ("--op norm --lengths 70", 2),
    "norm_backward": ("--op norm-backward --lengths 200", 2),
    "residuals": ("--op residuals --residuals 2/2/128 --lengths 5", 2),
    "residuals_backward": ("--op residuals-backward --residuals 2/2/128 --lengths 5", 2),
}


class LastWins:
    """The default comes first. It runs the winner, which has the default's tensors by then."""

    def __init__(self):
        self.timed = []

    def measure(self, calls):
        self.timed += [call.plan.launch_args for call in calls.values()]
        *others, last = calls
        calls[last]()
        return dict.fromkeys(others, 2.0) | {last: 1.0}


def parse(flags, path):
    return command.parse(["--heads", "1", "--output", str(path), *flags.split()])


def test_every_list_of_the_file_has_a_run():
    assert OPERATIONS.keys() - RUNS.keys() == {"gdn_prefill", "kda_prefill", "gdn2_prefill"}


@pytest.mark.host_model
@pytest.mark.parametrize("name", RUNS)
def test_a_winner_is_checked_and_saved_and_then_changes_the_launch(path, name, monkeypatch):
    flags, sms = RUNS[name]
    options = parse(flags, path)
    chosen = operations.chosen(options)
    if name.endswith(("backward", "residuals")):  # The corners are slow on the model.
        monkeypatch.setattr(type(chosen[0]), "corners", lambda *_: ())
    with host_model.installed(sms):
        assert command.run(options, CPU, LastWins()) == 0
    winners = Winners(tuning_file.read(path))
    assert [key.operation for key in winners.entries] == [name] * len(chosen)

    for operation in chosen:
        lengths = operation.batch(options.batches[0])
        call, numbers = operation.call(lengths, Draw(CPU, "bf16", 0)), []
        for given in None, winners:
            idle = runtime.steered(lambda *_: lambda *_: None, winners=given)
            with host_model.installed(sms), idle, recorded_launches() as launches:
                call()
            numbers.append([x for x in launches[-1] if isinstance(x, int)])
        assert numbers[0] != numbers[1]


@pytest.mark.host_model
@pytest.mark.parametrize("sizes", ["32/96", "128/32"])
def test_the_portable_kernel_is_tuned_on_an_older_card(path, sizes):
    clock = LastWins()
    with host_model.installed(4, arch="sm_86"):
        assert command.run(parse(f"--head-size {sizes} --lengths 130", path), CPU, clock) == 0
    (key,) = tuning_file.read(path)
    assert (key.operation, "{3}/{4}".format(*key.geometry)) == ("gdn_prefill", sizes)
    assert len({(x.split_values, x.segment_chunks > 0) for x in clock.timed}) >= 3


@pytest.mark.host_model
@pytest.mark.parametrize("fault", ["unwritten", "one bit"])
def test_a_candidate_that_breaks_a_promise_of_bits_ends_the_run(path, capsys, fault):
    def spoil(launch, *arguments):
        is_wrong = arguments[-1] == 4  # blocks that share a state
        if not (is_wrong and fault == "unwritten"):
            launch(*arguments)
        if is_wrong and fault == "one bit":
            arguments[3].view(torch.int16)[0, 0, 0, 0] ^= 1

    options = parse("--op norm drafts --draft-tokens 2 --lengths 70+1", path)
    with host_model.installed(1), intercepted(spoil):
        assert command.run(options, CPU, LastWins()) == 1
    printed = capsys.readouterr()
    assert "1 of 1 buckets have a winner" in printed.out and not path.exists()
    assert "gdn drafts of 2 tokens" in printed.err and "(parts=4) differs" in printed.err


@pytest.mark.host_model
def test_a_wrong_gradient_ends_the_run(path, capsys):
    def spoil(launch, *arguments):
        launch(*arguments)
        if arguments[-1] > 64:  # rows in a block
            [x for x in arguments if getattr(x, "ndim", 0) == 3][-1][-8:] = 0

    with host_model.installed(2), intercepted(spoil):
        assert command.run(parse("--op norm-backward --lengths 200", path), CPU, LastWins()) == 1
    assert "differs from the default's by" in capsys.readouterr().err and not path.exists()


def test_a_gradient_may_be_rounded_but_not_wrong_in_any_part():
    exact = torch.randn(1001, 3, 64, generator=torch.Generator().manual_seed(0))
    assert differences.worst_part(exact.bfloat16().float(), exact) < differences.TOLERANCE
    assert differences.worst_part(1e-6 * exact, -1e-6 * exact) < differences.TOLERANCE
    for rows in slice(0, 1), slice(500, 501), slice(-1, None):
        for value in 0, math.nan:
            wrong = exact.clone()
            wrong[rows] = value
            assert differences.worst_part(wrong, exact) > differences.TOLERANCE


def test_an_operation_with_no_choice_says_so_and_is_not_timed(path, capsys):
    with runtime.steered(arch="sm_80", processors=4):
        assert command.run(parse("--op decode drafts --head-size 64", path), CPU, None) == 0
    assert capsys.readouterr().out.count("there is nothing to choose") == 3
    assert tuning_file.read(path) == {}


def test_all_is_what_the_flags_describe():
    def names(flags):
        return command.parse(["--op", "all", *flags.split()]).op

    assert set(names("--heads 8")) - set(names("--heads 8 --rule gdn2")) == {"decode", "drafts"}
    assert names("--attention-heads 2/8") == ["attention", "paged-attention", "attention-backward"]


def test_without_a_gpu_there_is_nothing_to_tune(path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli.main(["tune", "--heads", "8", "--op", "all"]) == 1
    assert "The CPU has no choices" in capsys.readouterr().err and not path.exists()


@pytest.mark.cuda
@pytest.mark.parametrize("more", ["--residuals 4/4/512", "--rule kda --fused"], ids=["gdn", "kda"])
def test_every_operation_on_the_gpu(path, capsys, more):
    flags = f"--op all --heads 2/8 --lengths 1500+40 --repeats 1 {more}"
    assert cli.main(["tune", *flags.split(), "--output", str(path)]) == 0
    printed = capsys.readouterr().out
    assert f"beaten in {len(tuning_file.read(path))} of" in printed
    assert "nothing to choose" not in printed


@pytest.mark.parametrize(
    ("flag", "idle", "used"),
    [
        ("--fused", "decode", "backward"),
        ("--backend portable", "norm", "prefill"),
        ("--state bf16", "decode", "decode --rule kda"),
        ("--draft-tokens 3", "decode", "drafts"),
        ("--channels 64", "norm", "conv-backward"),
        ("--attention-heads 2/16", "prefill", "paged-attention"),
        ("--attention-size 64", "prefill", "attention-backward"),
        ("--context 0", "attention", "paged-attention"),
        ("--residuals 8/8/1024", "prefill", "all"),
    ],
)
def test_a_flag_that_no_chosen_operation_reads_is_named(tmp_path, capsys, flag, idle, used):
    parse(f"{flag} --op {used}", tmp_path / "tuning.json")
    parse(f"{flag} --op {idle}", tmp_path / "tuning.json")
    assert capsys.readouterr().err == f"warning: {flag.split()[0]} has no effect on --op {idle}\n"
