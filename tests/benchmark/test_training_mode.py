"""The benchmark's training mode, with a peer that is right and one whose gradient is not."""

import sys
from types import SimpleNamespace

import pytest

import bench
from flashinfer_like.cli.bench import kda_training, training
from flashinfer_like.integrations import fla

SMALL = ["training", "--device", "cpu", "--heads", "1/2", "--lengths", "20+3", "--repeats", "1"]


def install_peer(monkeypatch, factor):
    """An FLA whose gradient of g is too large by `factor`."""

    def prefill(q, k, v, g, beta, **options):
        g.register_hook(lambda grad: factor * grad)
        return fla.chunk_gated_delta_rule(q, k, v, g, beta, **options)

    peer = SimpleNamespace(chunk_gated_delta_rule=prefill)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", peer)
    monkeypatch.setenv("FLA_FLASH_QLA", "0")


def test_each_gradients_error_is_shown(monkeypatch, capsys):
    install_peer(monkeypatch, 2)
    assert bench.main(["gradients", *SMALL[1:-2], "--peers", "fla"]) == 0
    lines = capsys.readouterr().out.splitlines()[-2:]
    ours, theirs = ([float(cell) for cell in line.split()[-6:]] for line in lines)
    assert all(0 < error < 4e-3 for error in ours)
    assert theirs == [*ours[:3], 1, *ours[4:]]


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_peer_is_timed_and_its_gradients_are_compared(monkeypatch, capsys, factor, status):
    install_peer(monkeypatch, factor)
    assert bench.main([*SMALL, "--peers", "fla"]) == status
    ours, theirs = (line.split() for line in capsys.readouterr().out.splitlines()[-2:])
    assert (ours[3], theirs[3]) == ("ours", "fla")
    assert float(theirs[-1]) == factor - 1


@pytest.mark.parametrize("rule", ["kda", "gdn2"])
@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_per_channel_gates_beside_a_peer(monkeypatch, capsys, rule, factor, status):
    def prefill(q, k, v, g, *gates, **options):
        g.register_hook(lambda grad: factor * grad)
        return getattr(fla, f"chunk_{rule}")(q, k, v, g, *gates, **options)

    monkeypatch.setitem(
        sys.modules, f"fla.ops.{rule}", SimpleNamespace(**{f"chunk_{rule}": prefill})
    )
    monkeypatch.setenv("FLA_FLASH_KDA", "0")
    # Of the three contenders, the first has a forward pass that noise made the slower.
    forwards = iter([9.0, 1.0, 3.0])
    timer = SimpleNamespace(measure=lambda _: {"forward": next(forwards), "both": 5.0})
    monkeypatch.setattr(kda_training, "timer_for", lambda *_: timer)
    monkeypatch.setattr(training, "peak_bytes", lambda *_: None)
    options = ["kda-training", "--device", "cpu", "--rules", rule, "--heads", "1"]
    options += ["--lengths", "20+3", "--head-size", "32/32", "--peers", "fla"]
    assert bench.main([*options, "--repeats", "1"]) == status
    output = capsys.readouterr().out
    assert f"ours_plain, {rule}, mixed gates, speed over the best peer: 0.50x" in output
    assert f"ours, {rule}, mixed gates, 1/1 20+3 at 32/32: too noisy" in output
    assert bench.main([*options, "--errors"]) == 0
    ours, _, theirs = (line.split() for line in capsys.readouterr().out.splitlines()[-3:])
    assert all(0 < float(cell) < 4e-3 for cell in ours[-7:-1])
    assert (float(theirs[-4]) > 0.99) == (factor == 2)


@pytest.mark.parametrize(
    "option", [["--peers", "flashinfer"], ["--ours", "fused"], ["--set", "engine_step"]]
)
def test_options_that_mean_nothing_for_training_are_refused(capsys, option):
    with pytest.raises(SystemExit):
        bench.main([*SMALL, *option, "--heads", "4/16"])
    assert "the training mode" in capsys.readouterr().err
