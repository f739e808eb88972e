"""The benchmark's conv-norm mode, with a peer that is right and one that is not."""

import pytest

import bench
from flashinfer_like import causal_conv1d, gated_rms_norm
from flashinfer_like.cli.bench import conv_norm

SMALL = ["conv-norm", "--device", "cpu", "--heads", "1/2", "--lengths", "9+3", "--repeats", "1"]


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_peer_is_timed_and_compared(monkeypatch, capsys, factor, status):
    monkeypatch.setattr(conv_norm, "_fla_conv", causal_conv1d)
    monkeypatch.setattr(conv_norm, "_fla_norm", lambda *x: factor * gated_rms_norm(*x))
    assert bench.main([*SMALL, "--peers", "fla"]) == status
    conv, norm = (row.split() for row in capsys.readouterr().out.splitlines()[-2:])
    assert "-" not in conv + norm
    assert float(conv[-1]) == 0 and float(norm[-1]) == status
