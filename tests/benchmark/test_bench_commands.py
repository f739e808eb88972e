"""`flashinfer-like bench` and `compare`, as a user of the installed package meets them."""

import os
import re
import signal
import subprocess
import sys
from unittest import mock

import pytest
import torch

from flashinfer_like import cli
from flashinfer_like.cli import progress
from flashinfer_like.cli.bench import command, modes, packages, processes, speed, sweep
from toy_project import REPOSITORY

SMALL = "--device cpu --heads 1/2 --lengths 9 --repeats 1"


@pytest.fixture
def run(capsys):
    def run(arguments, status=0):
        try:
            assert cli.main(arguments.split()) == status
        except SystemExit as stop:
            assert stop.code == status
        return capsys.readouterr()

    return run


@pytest.fixture
def no_peers(monkeypatch):
    modes.MODES["layer"].load()  # Its adapter lists the models of transformers once, on import.
    for name in {*packages.DISTRIBUTIONS, *sys.modules}:
        if name.partition(".")[0] in packages.DISTRIBUTIONS:
            monkeypatch.setitem(sys.modules, name, None)


def test_the_help_lists_every_mode_and_its_examples_are_valid(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text = run("bench --help").out
    assert all(f"\n  {name} " in text for name in modes.MODES)
    for name in modes.WITH_OWN_OPTIONS:
        text += run(f"bench {name} --help").out
        assert f"usage: flashinfer-like bench {name} " in text
    examples = re.findall(r"^  flashinfer-like bench (.*)", text, re.MULTILINE)
    assert {command.parse(x.split(), "bench").mode for x in examples} >= {"speed", "attention"}
    assert "bench.py" not in text + run("compare --help").out


def test_listing_the_commands_imports_neither_torch_nor_a_mode():
    arguments = [sys.executable, "-X", "importtime", "-m", "flashinfer_like", "--help"]
    result = subprocess.run(arguments, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert "bench" in result.stdout and "compare" in result.stdout
    assert not re.search(r"\| +(torch|flashinfer_like\.cli\.(bench|compare)\.)", result.stderr)


def test_with_no_argument_and_no_gpu_the_run_is_short_and_says_so(run, no_peers, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    out, err = run("bench")
    assert "`flashinfer-like bench --lengths 512 --repeats 5`" in out and "16/32 512" in out
    assert "pip install transformers" in err


@pytest.mark.parametrize(
    ("arguments", "distribution"),
    [
        (f"{SMALL} --peers flashqla", "flash-qla"),
        (f"decode {SMALL} --peers flashinfer", "flashinfer-python"),
        (f"conv-norm {SMALL} --peers fla", "flash-linear-attention"),
        (f"attention {SMALL} --peers fa4", "flash-attn-4"),
        (
            "kda --device cpu --heads 1 --lengths 9 --repeats 1 --peers cudnn",
            "nvidia-cudnn-frontend",
        ),
        ("residuals --device cpu --tokens 2 --repeats 1 --peers flash-attn-res", "flash-attn-res"),
    ],
)
def test_a_peer_that_is_named_but_absent_is_named_as_pip_knows_it(
    run, no_peers, arguments, distribution
):
    out, err = run(f"bench {arguments}")
    assert "ours" in out and err.count(f"not installed: pip install {distribution}\n") == 1


def test_a_peer_that_lacks_a_module_or_a_dependency_is_not_called_absent(monkeypatch):
    monkeypatch.setattr(packages, "installed", lambda _: True)
    older = packages.absence(ModuleNotFoundError(name="fla.ops.gdn2"))
    assert "no fla.ops.gdn2: pip install --upgrade flash-linear-attention" in older
    assert packages.absence(ModuleNotFoundError(name="triton")) is None


@pytest.mark.parametrize(
    ("mode", "peers"), [("speed", ["fla"]), ("kda", ["fla"]), ("kda-decode", ["fla", "fla-kv"])]
)
def test_the_default_peers_on_a_gpu_are_those_installed(monkeypatch, mode, peers):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(packages, "installed", lambda name: name == "fla")
    assert command.parse([mode], "bench").peers == peers


def test_the_layer_mode_names_transformers(run, no_peers):
    assert "pip install --upgrade transformers" in run(f"bench layer {SMALL}", 1).err


@pytest.mark.parametrize("mode", modes.MODES)
def test_every_mode_checks_the_device_and_the_repeats_alike(run, monkeypatch, mode):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--device cuda needs a GPU" in run(f"bench {mode} --device cuda", 2).err
    assert "--repeats must be at least 1" in run(f"bench {mode} --repeats 0", 2).err


# A value other than the default for each shared option, and the modes in which it has an effect.
_SHAPED = set(modes.FOR_GDN) - {"compilers"}
_ROUTED = {"speed", "host", "accuracy", "training", "gradients"}
SHARED = {
    "--set serving": _SHAPED - {"accuracy", "decode", "layer", "new-shapes"},
    "--heads 3/6": _SHAPED,
    "--lengths 2000": _SHAPED,
    "--head-size 64": _SHAPED - {"layer"},
    "--gates none": {"speed", "training"},
    "--states bf16": {"decode"},
    "--ours plain": _ROUTED,
    "--peers": _ROUTED | {"new-shapes", "decode", "conv-norm"},
    "--csv new.csv": {"speed"},
    "--baseline old.csv": {"speed"},
    "--repeats 2": set(modes.FOR_GDN) - {"first-call", "accuracy", "gradients"},
}
RELEASED_WITHOUT_EFFECT = {
    "accuracy": ("--gates", "--repeats"),
    "first-call": ("--gates", "--ours", "--peers", "--repeats"),
    "host": ("--gates",),
    "layer": ("--gates",),
}


@pytest.mark.parametrize("mode", modes.FOR_GDN)
def test_no_shared_option_is_ignored_in_silence(run, mode, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run(f"bench {SMALL} --peers --csv old.csv")
    listed = set(re.findall(r"^  (--[a-z-]+)", run("bench --help").out, re.MULTILINE))
    assert listed == {"--device", *(option.split()[0] for option in SHARED)}

    def parse(option=""):
        return command.parse(f"{mode} --device cpu {option}".split(), "bench")

    for option, takers in SHARED.items():
        flag = option.split()[0]
        if mode in takers:
            if flag in ("--set", "--heads", "--lengths", "--head-size"):
                assert parse(option).shapes != parse().shapes, option
            assert parse(option) and not capsys.readouterr().err, option
        elif flag in RELEASED_WITHOUT_EFFECT.get(mode, ()):
            assert parse(option) and f"{flag} has no effect" in capsys.readouterr().err
        else:
            message = run(f"bench {mode} --device cpu {option}", 2).err.splitlines()[-1]
            assert flag in message or flag == "--set", option  # Its batches may be what is wrong.


def test_an_option_that_another_makes_idle_is_named(run, capsys):
    assert "leave out --repeats" in run("bench kda-training --errors --repeats 3", 2).err
    assert "--peers cudnn has no GDN-2" in run("bench kda --rules gdn2 --peers cudnn", 2).err
    assert command.parse(["--set", "grid", "--heads", "2/8", "3/6"], "bench").shapes
    assert "the chosen sets lack --heads 3/6\n" in capsys.readouterr().err


def test_one_number_of_heads_stands_for_both_as_in_tune_and_explain(run):
    assert "\n2/2 9 " in run(f"bench {SMALL} --peers --heads 2").out


def test_a_mode_with_its_own_options_comes_first(run):
    assert "must be named before its options" in run("bench --device cpu kda", 2).err


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (BrokenPipeError, 141)])
def test_a_run_that_is_cut_short_ends_quietly(run, monkeypatch, error, status):
    monkeypatch.setattr(speed, "summarise", mock.Mock(side_effect=error))
    assert run(f"bench {SMALL} --peers", status).err == ""


def test_ctrl_c_ends_a_worker_without_a_traceback(capfd):
    with processes.Choice("any").start() as process:
        (worker,) = process._processes.values()
        os.kill(worker.pid, signal.SIGINT)  # while it is still importing
        worker.join()
    assert worker.exitcode == -signal.SIGINT and capfd.readouterr().err == ""


def test_a_lack_of_memory_is_named(run, monkeypatch):
    assert "out of memory" in run(f"bench {SMALL} --peers --lengths {2**48}", 1).err
    monkeypatch.setattr(sweep.Sweep, "measure", mock.Mock(side_effect=torch.OutOfMemoryError))
    assert re.search("out of memory.*at 1/2 9", run(f"bench {SMALL} --peers", 1).err)


@pytest.mark.parametrize(("name", "cause"), [("empty.csv", "is empty"), ("no.csv", "No such file")])
def test_compare_names_a_file_that_it_cannot_read(run, tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.csv").touch()
    error = run(f"compare {name}", 1).err
    assert error.startswith("error: ") and name in error and cause in error


def test_compare_says_what_to_do_with_a_run_that_had_no_peer(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(f"bench {SMALL} --peers --csv alone.csv")
    assert "no peer was timed in alone.csv" in run("compare alone.csv", 1).err
    assert "1.000x" in run("compare alone.csv alone.csv").out


def test_progress_is_erased_from_a_terminal_and_sparse_in_a_log(monkeypatch, capsys):
    clock = mock.Mock(monotonic=lambda: clock.now, now=0)
    monkeypatch.setattr(progress, "time", clock)
    for _ in progress.counted("abcde"):
        clock.now += 6
    assert capsys.readouterr() == ("", "[3/5] c\n[5/5] e\n")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.counted("ab")) == ["a", "b"]
    assert capsys.readouterr().err.split("\r\x1b[K") == ["", "[1/2] a\r", "[2/2] b\r", ""]
