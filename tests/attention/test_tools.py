"""The benchmark's attention mode and the tiling sweep, as far as they run without a GPU."""

import pytest
import torch

import bench
import tune_attention
from flashinfer_like.cli.bench import attention

SMALL = ["attention", "--device", "cpu", "--heads", "1/2", "--head-size", "16", "--repeats", "1"]


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_peers_are_timed_on_the_batches_that_they_take(monkeypatch, capsys):
    compile_for_real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile_for_real(f, **options | {"backend": "eager"})
    )
    assert bench.main([*SMALL, "--lengths", "9x2", "9+3", "--peers", "flash", "flex"]) == 0
    output = capsys.readouterr().out
    assert "flash: " in output and "(geomean of 2)" in output and "(geomean of 4)" in output


def test_a_wrong_result_fails_the_run(monkeypatch):
    monkeypatch.setitem(attention.CONTENDERS, "ours", lambda inputs, *_: lambda: inputs[0])
    assert bench.main([*SMALL, "--lengths", "9", "--peers"]) == 1


@pytest.mark.parametrize(
    ("main", "arguments", "message"),
    [
        (bench.main, ["attention", "--heads", "16/4"], "a multiple of them"),
        (bench.main, ["attention", "--repeats", "0"], "at least 1"),
        (tune_attention.main, ["--backward", "128,128,96,64,0,0"], "steps of 64 or 128"),
        (tune_attention.main, ["128,2"], "not six integers"),
        (tune_attention.main, ["128,2,100,2,0,1"], "a multiple of 16 keys"),
    ],
)
def test_bad_options_are_refused(capsys, main, arguments, message):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.host_model
def test_the_sweep_s_other_choices_give_right_results():
    import host_model

    tiling = tune_attention.parse_tiling("64,2,64,2,1,0")
    inputs = attention.Case(attention.Shape(1, 3, (200, 30)), 64).inputs(torch.device("cpu"))
    launcher = host_model.load(tune_attention.sources_for(tiling))
    with host_model.installed():
        ours = attention.prepare(["ours"], inputs, (200, 30), True, print)["ours"]
        calls = {"swept": tune_attention.bind(launcher, ours, 1)}
    assert attention.errors(calls, inputs, True, print)["swept"] < 2**-8
