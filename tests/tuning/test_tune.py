"""tools/tune.py: real kernels on the host model, under a clock that the test controls."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import host_model
import tune
from flashinfer_like import runtime, tuning_file
from flashinfer_like.dispatch import Device, plan_prefill
from flashinfer_like.dispatch.gdn.hopper import LaunchArgs
from flashinfer_like.dispatch.types import Winner, Winners
from flashinfer_like.gdn.arguments import OUTPUT, OUTPUT_STATE
from tuner import buckets
from tuner.search import Geometry

SMS = 6
GEOMETRY = Geometry(Device("sm_90a", SMS), 1, 2, "bf16")
LENGTHS = (200,)
KEY = GEOMETRY.key(LENGTHS)


class Clock:
    """Times a prepared call by a rule over its launch arguments and its token count."""

    def __init__(self, rule):
        self.rule = rule

    def measure(self, calls):
        prepared = {name: run.__self__ for name, run in calls.items()}
        return {
            name: self.rule(call.plan.launch_args, call._recipe.shape.tokens)
            for name, call in prepared.items()
        }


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
    shape = Geometry(GEOMETRY.device, 1, 2, "fp16" if options else "bf16").shape((250,))
    device = GEOMETRY.device._replace(winners=Winners(tuning_file.read(path)))
    assert is_planted(plan_prefill(shape, device).launch_args)
    assert not is_planted(plan_prefill(shape, GEOMETRY.device).launch_args)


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
    other = {KEY._replace(card="another"): Winner(1, True, 1)}
    save(path, other | {KEY: Winner(1, True, 1)})
    assert rehearse(rule) == 0
    assert tuning_file.read(path) == other


@pytest.mark.host_model
@pytest.mark.parametrize("fault", ["unwritten", "output row", "state"])
def test_a_wrong_candidate_stops_the_run(rehearse, path, monkeypatch, capsys, fault):
    def launcher(*module):
        def run(*arguments):
            has_cuts = LaunchArgs._make(arguments[-len(LaunchArgs._fields) :]).segment_chunks > 0
            if not (has_cuts and fault == "unwritten"):
                host_model.launcher(*module)(*arguments)
            if has_cuts and fault != "unwritten":
                arguments[OUTPUT if fault == "output row" else OUTPUT_STATE][-1, 0] *= 1.2

        return run

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "launcher", launcher)
        assert rehearse(planted_wins) == 1
    assert "away from the plain route" in capsys.readouterr().err and not path.exists()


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


@pytest.mark.parametrize(
    "options", ["--heads 3/4", "--heads 1/2 --lengths 0", "--heads 1/2 --repeats 0", "--quick"]
)
def test_bad_options_are_refused(options):
    with pytest.raises(SystemExit, match="2"):
        tune.parse(options.split())


ALL_BUCKETS = {GEOMETRY.key(lengths) for lengths in buckets.middles(5000, 100)}


@given(st.lists(st.integers(1, 50) | st.integers(1, 5000), min_size=1, max_size=100))
def test_a_full_run_covers_every_batch_within_its_limits(lengths):
    while sum(lengths) > 5000:
        lengths.pop()
    key = GEOMETRY.key(tuple(lengths))
    assert key in ALL_BUCKETS
    assert any(GEOMETRY.key(corner) == key and min(corner) > 0 for corner in buckets.corners(key))


@pytest.mark.cuda
def test_a_run_on_the_gpu(path, capsys):
    options = ["--heads", "2/8", "--lengths", "3000", "--repeats", "3", "--output", str(path)]
    assert tune.main(options) == 0
    assert f"beaten in {len(tuning_file.read(path))} of 1 buckets" in capsys.readouterr().out
