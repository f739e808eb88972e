"""The benchmark's modes that set nvcc beside NVRTC."""

import os

import pytest
import torch

import bench
from flashinfer_like.cli import toolkits
from flashinfer_like.cli.bench import compilers, processes
from flashinfer_like.jit import BuildError, toolchain


def test_every_case_is_timed_in_both_processes(capsys):
    assert bench.main(["compilers", "--device", "cpu", "--repeats", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = lines[-2 - len(compilers.CASES) : -2]
    for case, row in zip(compilers.CASES, rows, strict=True):
        *_, first, second, _, difference = row.split()
        assert row.startswith(case.name) and float(first) > 0 and float(second) > 0
        assert float(difference) == 0


@pytest.mark.parametrize("option", [["--lengths", "64"], ["--ours", "cp"], ["--peers"]])
def test_the_compilers_mode_has_its_own_cases(capsys, option):
    with pytest.raises(SystemExit):
        bench.main(["compilers", "--device", "cpu", *option])
    assert f"takes no {option[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("name", processes.COMPILERS)
def test_a_process_gets_the_compiler_that_was_chosen(monkeypatch, name):
    try:
        choice = processes.choose(name, torch.device("cuda"))
    except BuildError:
        pytest.skip(f"needs {name}")
    monkeypatch.setenv("FLASHINFER_LIKE_NVCC", os.devnull)
    with choice.start() as process:
        found = process.submit(toolchain.find, "sm_80").result()
    assert found.device.identity == choice.identity and choice.identity.startswith(name)


def test_a_missing_release_is_named():
    with pytest.raises(BuildError, match=r"NVRTC 1\.2 "):
        toolkits.find_nvrtc((1, 2))
