"""The benchmark's decode mode, with a peer that is right and one that is not."""

import sys
from types import SimpleNamespace

import pytest

import bench
from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose as ours

SMALL = ["decode", "--device", "cpu", "--heads", "1/2", "--lengths", "1x3", "--repeats", "1"]


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize(("scale", "status"), [(None, 0), (1.0, 1)])
def test_a_peer_is_timed_and_compared(monkeypatch, capsys, scale, status, tokens):
    def step(**arguments):
        return ours(**arguments, scale=scale)

    peer = SimpleNamespace(gated_delta_rule_decode_pretranspose=step)
    monkeypatch.setitem(sys.modules, "flashinfer.gdn_decode", peer)
    chosen = ["--peers", "flashinfer", "--states", "bf16", "--lengths", f"{tokens}x2"]
    assert bench.main([*SMALL, *chosen]) == status
    header, row = capsys.readouterr().out.splitlines()[-2:]
    assert header.split()[2:5] == ["ours", "flashinfer", "copy"]
    assert row.split().count("-") == (2 if tokens == 1 else 0)
    assert (float(row.split()[-1]) == 0) == (status == 0)


@pytest.mark.parametrize("option", [["--lengths", "2+3"], ["--peers", "fla"], ["--ours", "cp"]])
def test_options_that_mean_nothing_for_decode_are_refused(capsys, option):
    with pytest.raises(SystemExit):
        bench.main([*SMALL, *option])
    assert "the decode mode" in capsys.readouterr().err
