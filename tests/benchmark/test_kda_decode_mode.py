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


def test_fla_gets_a_pool_in_each_of_its_layouts(monkeypatch):
    layouts = set()

    def theirs(out, initial_state, state_v_first, use_beta_sigmoid_in_kernel, **given):
        layouts.add((state_v_first, initial_state.is_contiguous()))
        pool = initial_state if state_v_first else initial_state.mT.contiguous()
        recurrent_kda(
            **given, output=out, initial_state=pool, beta_is_logit=use_beta_sigmoid_in_kernel
        )
        return out, initial_state.copy_(pool if state_v_first else pool.mT)

    peer = SimpleNamespace(fused_recurrent_kda_fwd=theirs)
    monkeypatch.setitem(sys.modules, "fla.ops.kda.fused_recurrent", peer)
    command = "kda-decode --heads 1 --sequences 2 --repeats 1 --peers fla fla-kv"
    assert bench.main(command.split()) == 0
    assert layouts == {(True, True), (False, True)}
