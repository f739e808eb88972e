"""The benchmark of recurrent_kda, with a peer that is right and one that is not."""

import re
import sys
from types import SimpleNamespace

import pytest

import bench
from flashinfer_like import recurrent_kda


@pytest.mark.parametrize(("scale", "status"), [(None, 0), (1.0, 1)])
def test_a_peer_that_disagrees_fails_the_run(monkeypatch, capsys, scale, status):
    peer = SimpleNamespace(recurrent_kda=lambda **given: recurrent_kda(**given, scale=scale))
    monkeypatch.setitem(sys.modules, "flashinfer.kda", peer)
    command = "kda-decode --heads 1 --sequences 2 --repeats 1 --peers flashinfer"
    assert bench.main(command.split()) == status
    rows = re.findall(r"^(\dx2) +(\w+)(?: +[\d.]+){4} ", capsys.readouterr().out, re.MULTILINE)
    assert rows == [(batch, pool) for pool in ("fp32", "bf16") for batch in ("1x2", "4x2")]
