from types import SimpleNamespace

import pytest
import torch

import bench
from flashinfer_like.integrations import fla

SMALL = ["layer", "--device", "cpu", "--heads", "1/2", "--lengths", "70x2", "--repeats", "1"]


def test_reports_both_steps(adapter, capsys):
    assert bench.main(SMALL) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [row[:3] for row in rows] == [["1/2", "70x2", "prefill"], ["1/2", "70x2", "decode"]]


def test_a_host_that_changes_speed_does_not_move_the_ratio(adapter, monkeypatch):
    from flashinfer_like.cli.bench import layer

    clock = SimpleNamespace(now=0, steps=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(layer, "time", clock)

    def step(name):
        clock.steps += 1
        clock.now += {"off": 3, "on": 2}[name] * (1 if clock.steps < 25 else 2)
        return torch.ones(1)

    assert layer._take_turns(step, torch.device("cpu"), 8, 2)[2] == pytest.approx(1.5)


def test_fails_if_the_adapter_changes_the_output(adapter, monkeypatch):
    right = fla.chunk_gated_delta_rule
    monkeypatch.setattr(
        fla, "chunk_gated_delta_rule", lambda q, *args, **kwargs: right(-q, *args, **kwargs)
    )
    assert bench.main(SMALL) == 1


@pytest.mark.parametrize("extra", [["--lengths", "70+3"], ["--peers"], ["--ours", "cp"]])
def test_refuses_what_it_cannot_measure(extra, capsys):
    with pytest.raises(SystemExit):
        bench.main(SMALL + extra)
    assert "the layer mode" in capsys.readouterr().err
