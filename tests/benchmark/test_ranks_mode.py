"""The benchmark's ranks mode, with a peer that is right and one that is not."""

import pytest

import bench
from flashinfer_like.cli.bench import ranks

SMALL = ["ranks", "--device", "cpu", "--heads", "1/1", "--tokens", "16", "--repeats", "1"]


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_peer_is_timed_and_compared(monkeypatch, capsys, factor, status):
    def peer(offsets):
        return lambda *rows: factor * ranks._ours(offsets)(*rows)

    monkeypatch.setitem(ranks.PEERS, "fla", peer)
    assert bench.main([*SMALL, "--ranks", "3", "8", "--peers", "fla"]) == status
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[-8:]]
    assert lines == [[n, name] for n in "38" for name in ("plain", "ours", "fla", "gathers")]
