"""`build`, `cache` and `doctor` on the real payload, with compilers that finish at once."""

import itertools
import os
import re
from types import SimpleNamespace

import pytest
import torch

from flashinfer_like import runtime
from flashinfer_like.cli import main
from flashinfer_like.cli.build import list_builds
from flashinfer_like.dispatch import Device, limits
from flashinfer_like.jit import machine, manifest

CUDA_MODULES = sum(arch == "sm_90a" for _, _, arch in manifest.verify().targets())
CPU_MODULES = sum(arch == "cpu" for _, _, arch in manifest.verify().targets())
COMPILER = """#!/bin/sh
if [ "$1" = --version ]; then echo "tools, release 12.8"; exit; fi
echo 1 >> "$0.log"; sleep 0.05; echo -1 >> "$0.log"
for output; do :; done; printf '\\177ELF' > "$output"
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    for variable in ("CXX", "FLASHINFER_LIKE_NVCC"):
        (tmp_path / variable).write_text(COMPILER)
        (tmp_path / variable).chmod(0o755)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return tmp_path / "cache"


@pytest.fixture
def command(capsys):
    def run(arguments, status=0):
        assert main(arguments.split()) == status
        return "".join(capsys.readouterr())

    return run


def plug_in(monkeypatch, arch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(runtime, "describe", lambda _: Device(arch, 80, "some card"))


@pytest.mark.parametrize("jobs", [1, 2])
def test_build_counts_its_progress_and_keeps_to_its_jobs(command, tmp_path, jobs):
    output = command(f"build --arch sm_90a --jobs {jobs}")
    steps = re.findall(r"\[(\d+)/(\d+)\] \S+-sm_90a: built in", output)
    assert steps == [(str(done + 1), str(CUDA_MODULES)) for done in range(CUDA_MODULES)]
    assert command("build --arch sm_90a").count("already built") == CUDA_MODULES
    changes = [int(line) for line in (tmp_path / "CXX.log").read_text().split()]
    assert changes.count(1) == CUDA_MODULES
    assert max(itertools.accumulate(changes)) <= jobs


def test_build_defaults_to_every_architecture():
    assert {sources.arch for sources in list_builds().values()} == {"cpu", *limits.SHARED_BYTES}


def test_build_serves_every_cpu(command, monkeypatch):
    command("build --arch cpu")
    for flags in machine.instruction_sets().values():
        monkeypatch.setattr(machine, "instruction_set_flags", lambda flags=flags: flags)
        assert "-cpu: cached" in command("doctor")


def test_build_goes_on_after_a_failure_and_names_it_once(command, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_NVCC", "absent-nvcc")
    output = command("build --arch sm_90a cpu", status=1)
    assert output.count("FAILED") == CUDA_MODULES
    assert output.count("built in") == CPU_MODULES * len(machine.instruction_sets())
    assert output.count("absent-nvcc: not found") == 1


def test_build_fails_where_it_cannot_keep_the_result(command, root):
    root.write_text("a file is in the way")
    assert f"error: Cannot write to the cache at {root}" in command("build --arch cpu", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--arch cpu sm_70", "'sm_70'; it must be among"), ("--jobs 0", "at least 1")],
)
def test_bad_build_writes_nothing(capsys, root, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["build", *arguments.split()])
    assert message in capsys.readouterr().err
    assert not root.exists()


def test_cache_lists_each_state_and_clears_only_its_own(command, root):
    assert command("cache").startswith("0 modules")
    command("build --arch sm_90a")
    next(root.rglob("*.cubin")).write_text("damaged")
    (root / f"v0/old-bf16-sm_90a-{'0' * 32}").mkdir(parents=True)
    others = [root / "tuning.json", root / "v1/notes/a", root / f"venv/lib-{'0' * 32}/a"]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def states():
        return sorted(line.split()[0] for line in command("cache").splitlines()[:-1])

    ready = ["ready"] * (CUDA_MODULES - 1)
    assert states() == [*ready, "stale", "unusable"]
    assert "Removed 1 modules" in command("cache clear --stale")
    assert states() == [*ready, "unusable"]
    command("cache clear")
    assert states() == []
    assert all(path.exists() for path in others)


def test_doctor_reports_and_writes_nothing(command, root, monkeypatch):
    plug_in(monkeypatch, "sm_90a")
    output = command("doctor")
    for expected in (os.environ["CXX"], "nvcc release 12.8", "some card", f"{root}, writable"):
        assert expected in output
    assert output.count("sm_90a: will compile") == CUDA_MODULES
    assert re.search(r"sm_80: 0 of \d+ cached", output)
    assert not root.exists()


@pytest.mark.parametrize(
    ("variable", "remedy"),
    [("CXX", "Install g++"), ("FLASHINFER_LIKE_NO_COMPILE", "build --arch sm_90a")],
)
def test_doctor_needs_a_compiler_or_a_built_cache(command, monkeypatch, variable, remedy):
    plug_in(monkeypatch, "sm_90a")
    for status, expected in ((1, remedy), (0, "Nothing to fix")):
        with monkeypatch.context() as image:
            image.setenv(variable, "absent")
            assert command("doctor", status).count(expected) == 1
        command("build --arch sm_90a")


def test_doctor_names_a_card_without_a_kernel(command, monkeypatch):
    plug_in(monkeypatch, "sm_70")
    assert "no kernel for sm_70" in command("doctor", status=1)


def test_doctor_names_a_cache_that_cannot_execute(command, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    assert "forbids execution" in command("doctor", status=1)
