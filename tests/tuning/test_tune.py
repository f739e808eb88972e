"""The tuner on prefills: real kernels on the host model, under a clock that the test controls."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import host_model
import released
from flashinfer_like import tuning_file
from flashinfer_like.cli.tune import buckets
from flashinfer_like.cli.tune import command as tune
from flashinfer_like.cli.tune.operations.delta import Prefill
from flashinfer_like.dispatch import Device, kda, plan_prefill
from flashinfer_like.dispatch.entries import KdaWinner, Winner, Winners
from flashinfer_like.dispatch.gdn.hopper import LaunchArgs
from flashinfer_like.dispatch.winners import tuning_key
from flashinfer_like.gdn.prefill import OUTPUT, OUTPUT_STATE
from flashinfer_like.kda import prefill as kda_prefill
from harness.targets import intercepted

SMS = 6
CARD = Device("sm_90a", SMS)
PREFILL = Prefill("bf16", "gdn", (1, 2), (128, 128))


def key_of(lengths, operation=PREFILL):
    return tuning_key(operation.shape(lengths), CARD, operation.rule)


KEY = key_of((200,))


class Clock:
    """Times a launch by a rule over its launch arguments and its token count."""

    def __init__(self, rule):
        self.rule = rule

    def measure(self, calls):
        return {name: self.rule(x.plan.launch_args, sum(x.lengths)) for name, x in calls.items()}


def is_planted(launch):
    """A choice that the cost model does not make."""
    return launch.team_heads == 1 and launch.segment_chunks > 0 and not launch.split_values


def planted_wins(launch, tokens):
    return (
        100 - 20 * (launch.segment_chunks > 0 and not launch.split_values) - 9 * is_planted(launch)
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "tuning.json"


@pytest.fixture
def rehearse(path):
    def run(rule, *options):
        arguments = ["--heads", "1/2", "--lengths", "200", "--output", str(path), *options]
        return tune.run(tune.parse(arguments), torch.device("cpu"), Clock(rule))

    with host_model.installed(sm_count=SMS):
        yield run


def save(path, winners):
    path.parent.mkdir()
    tuning_file.write(path, winners)


@pytest.mark.host_model
@pytest.mark.parametrize(
    "options", [(), ("--fused", "--dtype", "fp16")], ids=["bf16", "fused-fp16"]
)
def test_the_fastest_choice_is_saved_and_then_planned(rehearse, path, options, capsys):
    assert rehearse(planted_wins, *options) == 0
    assert "1 of 1 buckets" in capsys.readouterr().out
    shape = Prefill("fp16" if options else "bf16", "gdn", (1, 2), (128, 128)).shape((250,))
    device = CARD._replace(winners=Winners(tuning_file.read(path)))
    assert is_planted(plan_prefill(shape, device).launch_args)
    assert not is_planted(plan_prefill(shape, CARD).launch_args)


@pytest.mark.host_model
@pytest.mark.parametrize(
    "rule",
    [
        lambda launch, tokens: 100 - (launch.segment_chunks > 0),
        lambda launch, tokens: 100 + (launch.segment_chunks > 0) * (-50 if tokens < 256 else 10),
    ],
    ids=["within-noise", "loses-at-a-corner"],
)
def test_a_doubtful_gain_removes_the_old_entry_and_no_other(rehearse, path, rule):
    other = {
        KEY._replace(card="another"): Winner(1, True, 1),
        KEY._replace(operation="kda_prefill"): KdaWinner(64, 3),
        KEY._replace(operation="gdn2_prefill"): KdaWinner(128, 1),
    }
    save(path, other | {KEY: Winner(1, True, 1)})
    assert rehearse(rule) == 0
    assert tuning_file.read(path) == other


@pytest.mark.host_model
@pytest.mark.parametrize("fault", ["unwritten", "output row", "state"])
def test_a_wrong_candidate_stops_the_run(rehearse, path, capsys, fault):
    def spoil(launch, *arguments):
        has_cuts = LaunchArgs._make(arguments[-len(LaunchArgs._fields) :]).segment_chunks > 0
        if not (has_cuts and fault == "unwritten"):
            launch(*arguments)
        if has_cuts and fault != "unwritten":
            arguments[OUTPUT if fault == "output row" else OUTPUT_STATE][-1, 0] *= 1.2

    with intercepted(spoil):
        assert rehearse(planted_wins) == 1
    assert "differs from the default" in capsys.readouterr().err and not path.exists()


@pytest.mark.host_model
def test_an_interrupted_run_keeps_its_finished_buckets(rehearse, path):
    def rule(launch, tokens):
        if tokens > 256:
            raise KeyboardInterrupt
        return planted_wins(launch, tokens)

    assert rehearse(rule, "--lengths", "200", "257") == 130
    assert list(tuning_file.read(path)) == [KEY]


@pytest.mark.host_model
def test_an_unreadable_file_is_replaced_only_on_request(rehearse, path, capsys):
    path.parent.mkdir()
    path.write_text("notes")
    assert rehearse(rule=None) == 1
    assert "--fresh" in capsys.readouterr().err and path.read_text() == "notes"
    assert rehearse(lambda *_: 1, "--fresh", "--lengths", "1") == 0
    assert tuning_file.read(path) == {}


def cuts_of_64_rows_win(launch, tokens):
    """With V of 128. The cost model does not cut so short a sequence."""
    return 100 - 30 * (launch.segment_chunks > 0 and launch.split_values == 1)


@pytest.mark.host_model
@pytest.mark.parametrize(("rule", "options"), [("kda", ()), ("gdn2", ("--fused",))], ids=str)
def test_a_run_for_channel_gates_adds_its_winner_and_keeps_the_others(
    rehearse, path, capsys, rule, options
):
    geometry = Prefill("bf16", rule, (1, 1), (64, 128))
    key = key_of((100,), geometry)
    kept = tuning_file.read(released.FOLDER / "tuning.json") | {
        key._replace(operation="gdn_prefill"): Winner(1, True, 1),
        key._replace(operation="kda_prefill" if rule == "gdn2" else "gdn2_prefill"): KdaWinner(
            128, 1
        ),
        key._replace(geometry=(1, 1, 1, 128, 128)): KdaWinner(128, 1),
    }
    save(path, kept)
    options = (*options, *f"--rule {rule} --heads 1 --head-size 64/128 --lengths 100".split())
    assert rehearse(cuts_of_64_rows_win, *options) == 0
    assert tuning_file.read(path) == kept | {key: KdaWinner(64, 2)}
    printed = " ".join(capsys.readouterr().out.split())
    assert "1/1 heads of 64/128" in printed and "<=128 <=1 <=128 64 2 1.43x" in printed
    device = CARD._replace(winners=Winners(tuning_file.read(path)))
    assert kda.plan_kda(geometry.shape((90,)), device, rule == "gdn2", "auto").route == "cp"


@pytest.mark.host_model
def test_a_wrong_state_with_channel_gates_stops_the_run(rehearse, path, capsys):
    def spoil(launch, *arguments):
        launch(*arguments)
        if kda.LaunchArgs._make(arguments[-len(kda.LaunchArgs._fields) :]).segment_chunks:
            arguments[kda_prefill.OUTPUT_STATE][-1, 0] *= 1.2

    with intercepted(spoil):
        assert rehearse(None, "--rule", "kda", "--heads", "1", "--head-size", "64") == 1
    assert "differs from the default" in capsys.readouterr().err and not path.exists()


@pytest.mark.host_model
def test_a_head_size_with_no_kernel_is_refused_before_any_timing(rehearse, path, capsys):
    assert rehearse(None, "--rule", "kda", "--head-size", "128", "96") == 1
    assert "head sizes 96 and 96" in capsys.readouterr().err and not path.exists()


@pytest.mark.parametrize(
    "options",
    [
        *("--heads 3/4", "--heads 0", "--heads 1/2 --lengths 0", "--heads 1/2 --repeats 0"),
        *("--quick", "--heads 8 --rule gla", "--heads 8 --head-size 64x128"),
        *("--op all", "--op attention", "--op norm --attention-heads 2", "--heads 8 --op gemm"),
        *("--heads 8 --rule gdn2 --op decode", "--heads 8 --rule kda --backend portable"),
        *("--heads 8 --draft-tokens 1", "--heads 8 --channels 0", "--heads 8 --context -1"),
        *("--heads 8 --op residuals", "--op residuals --residuals 8/1024"),
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(SystemExit, match="2"):
        tune.parse(options.split())


ALL_BUCKETS = {key_of(lengths) for lengths in buckets.middles(5000, 100)}


@given(st.lists(st.integers(1, 50) | st.integers(1, 5000), min_size=1, max_size=100))
def test_a_full_run_covers_every_batch_within_its_limits(lengths):
    while sum(lengths) > 5000:
        lengths.pop()
    key = key_of(tuple(lengths))
    assert key in ALL_BUCKETS
    assert any(key_of(corner) == key and min(corner) > 0 for corner in PREFILL.corners(key))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "more", ["", "--rule kda", "--rule gdn2 --fused --head-size 64/128"], ids=["gdn", "kda", "gdn2"]
)
def test_a_run_on_the_gpu(path, capsys, more):
    options = ["--heads", "2/8", "--lengths", "3000", "--repeats", "3", "--output", str(path)]
    assert tune.main(options + more.split(), "tune") == 0
    assert f"beaten in {len(tuning_file.read(path))} of 1 buckets" in capsys.readouterr().out
