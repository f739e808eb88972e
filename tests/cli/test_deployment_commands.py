"""`build`, `cache` and `doctor` on the real payload, with compilers that finish at once."""

import itertools
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import released
from flashinfer_like import tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.cli import main
from flashinfer_like.cli.build import list_builds
from flashinfer_like.dispatch import Device, entries, limits
from flashinfer_like.jit import machine, manifest
from toy_project import OBEY_PERMISSIONS, REPOSITORY

FOUR_MODULES = "--op conv"
COMPILER = """#!/bin/sh
if [ "$1" = --version ]; then echo "tools, release 12.8"; exit; fi
echo 1 >> "$0.log"; sleep "${PAUSE:-0}"; echo -1 >> "$0.log"
for output; do :; done; printf '\\177ELF' > "$output"
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    for variable in ("CXX", "FLASHINFER_LIKE_NVCC"):
        (tmp_path / variable).write_text(COMPILER)
        (tmp_path / variable).chmod(0o755)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FLASHINFER_LIKE_TUNING_FILE", raising=False)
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
def test_build_counts_its_progress_and_keeps_to_its_jobs(command, tmp_path, monkeypatch, jobs):
    monkeypatch.setenv("PAUSE", "0.05")
    output = command(f"build --arch sm_90a {FOUR_MODULES} --jobs {jobs}")
    steps = re.findall(r"\[(\d+)/4\] \S+-sm_90a: built in", output)
    assert steps == ["1", "2", "3", "4"]
    assert command(f"build --arch sm_90a {FOUR_MODULES}").count("already built") == 4
    changes = [int(line) for line in (tmp_path / "CXX.log").read_text().split()]
    assert changes.count(1) == 4
    assert max(itertools.accumulate(changes)) <= jobs


@pytest.mark.parametrize(
    ("arguments", "modules"),
    [
        (
            "--arch sm_90a --op gdn --dtype bf16 --no-backward",
            "gdn_decode_cuda-bf16 gdn_prefill_hopper-bf16 gdn_prefill_portable-bf16_k128 "
            "gdn_prefill_portable-bf16_k256 gdn_steps_cuda-bf16",
        ),
        (
            "--arch sm_80 --op attention --op residuals --dtype fp32",
            "attention_backward_portable-fp32 attention_generic-default residuals_cuda-fp32",
        ),
    ],
)
def test_build_makes_only_what_was_chosen(command, root, arguments, modules):
    command(f"build {arguments}")
    assert sorted(path.name.rsplit("-", 2)[0] for path in root.glob("v1/*")) == modules.split()


def test_build_defaults_to_every_architecture():
    assert {sources.arch for sources in list_builds().values()} == {"cpu", *limits.SHARED_BYTES}


def test_build_serves_every_cpu(command, monkeypatch):
    command("build --arch cpu --op norm")
    for flags in machine.instruction_sets().values():
        monkeypatch.setattr(machine, "instruction_set_flags", lambda flags=flags: flags)
        assert "-cpu: cached" in command("doctor --op norm")


def test_build_goes_on_after_a_failure_and_names_it_once(command, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_NVCC", "absent-nvcc")
    output = command(f"build --arch sm_90a cpu {FOUR_MODULES}", status=1)
    assert output.count("FAILED") == 4
    assert output.count("built in") == 2 * len(machine.instruction_sets())
    assert output.count("absent-nvcc: not found") == 1


def test_build_fails_where_it_cannot_keep_the_result(command, root):
    root.write_text("a file is in the way")
    output = command("build --arch cpu --op norm", status=1)
    assert f"error: Cannot write to the cache at {root}" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arch cpu sm_70", "'sm_70'; it must be among"),
        ("--jobs 0", "at least 1"),
        ("--op gdn_prefill", "'gdn_prefill'; it must be among attention, carry, conv, gdn"),
        ("--arch sm_80 --op attention gdn --dtype fp32", "no kernel for --op gdn --dtype fp32"),
    ],
)
def test_bad_build_writes_nothing(capsys, root, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["build", *arguments.split()])
    assert message in capsys.readouterr().err
    assert not root.exists()


def test_cache_lists_each_state_and_clears_only_its_own(command, root):
    assert command("cache").startswith("0 modules")
    command(f"build --arch sm_90a {FOUR_MODULES}")
    next(root.rglob("*.cubin")).write_text("damaged")
    (root / f"v0/old-bf16-sm_90a-{'0' * 32}").mkdir(parents=True)
    others = [root / "tuning.json", root / "v1/notes/a", root / f"venv/lib-{'0' * 32}/a"]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def states():
        return sorted(line.split()[0] for line in command("cache").splitlines()[:-1])

    ready = ["ready"] * 3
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
    listed = re.findall(r"^module +(\S+): will compile", output, re.MULTILINE)
    targets = [x for x in manifest.verify().targets() if x[2] in ("cpu", "sm_90a")]
    assert sorted(listed) == sorted(map("-".join, targets))
    assert {module for module, _, _ in targets} == set(manifest.verify().modules)
    assert re.search(r"sm_80: 0 of \d+ cached", output)
    assert not root.exists()


@pytest.mark.parametrize(
    ("variable", "remedy"),
    [("CXX", "Install g++"), ("FLASHINFER_LIKE_NO_COMPILE", "sm_90a --op conv --no-backward")],
)
def test_doctor_needs_a_compiler_or_a_built_cache(command, monkeypatch, variable, remedy):
    plug_in(monkeypatch, "sm_90a")
    for status, expected in ((1, remedy), (0, "Nothing to fix")):
        with monkeypatch.context() as image:
            image.setenv(variable, "absent")
            assert command("doctor --op conv --no-backward", status).count(expected) == 1
            assert "conv_backward_cuda-bf16-sm_90a: MISSING" in command("doctor --op conv", 1)
        command("build --arch sm_90a --op conv --no-backward")


def test_an_unlisted_card_is_built_for_listed_and_kept(command, monkeypatch):
    plug_in(monkeypatch, "sm_107")
    output = command("build --arch sm_107 --op gdn --dtype bf16 --no-backward")
    assert "gdn_prefill_portable-bf16_k128-sm_107: built" in output and "hopper" not in output
    assert "gdn_prefill_portable-bf16_k128-sm_107: cached" in command("doctor --op gdn")
    assert "Removed 0 modules" in command("cache clear --stale")
    assert {line.split()[0] for line in command("cache").splitlines()[:-1]} == {"ready"}


@pytest.mark.parametrize(("name", "pattern"), [("cache", "v1"), ("doctor", "v1/*/*.so")])
def test_unreadable_cache_is_named(command, root, monkeypatch, name, pattern):
    command("build --arch cpu --op norm")
    closed = list(root.glob(pattern))
    for path in closed:
        path.chmod(0)
    monkeypatch.setenv("CXX", "absent")
    program = f"{OBEY_PERMISSIONS}from flashinfer_like import cli\ncli.doctor._show_gpus = list\n"
    program += f"exit(cli.main([{name!r}]))"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=REPOSITORY, capture_output=True, text=True
    )
    for path in closed:
        path.chmod(0o700)
    output = result.stdout + result.stderr
    assert result.returncode == 1 and "Permission denied" in output
    assert str(root / "v1") in output and "Install" not in output and "Traceback" not in output


def run_into(stdout, arguments):
    command = [sys.executable, *arguments.split()]
    return subprocess.run(command, cwd=REPOSITORY, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"-m flashinfer_like {name}" for name in ("--help", "verify", "explain", "doctor")),
        "-m flashinfer_like build --arch cpu",
        "-u -m flashinfer_like cache",
        "tools/compare.py tests/released/results.csv",
    ],
)
def test_a_closed_pipe_ends_a_command_quietly(monkeypatch, arguments):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = run_into(pipe, arguments)
    assert result.stderr == "" and result.returncode in (141, -13)


def test_output_that_cannot_be_written_is_named():
    with open("/dev/full", "wb") as full:
        result = run_into(full, "-m flashinfer_like verify")
    assert (result.returncode, result.stderr) == (1, "error: [Errno 28] No space left on device\n")


def test_doctor_names_a_missing_or_damaged_tuning_file(command, root, monkeypatch):
    path = root / "tuning.json"
    assert f"tuning     none at {path}" in command("doctor --op norm")
    monkeypatch.setenv("FLASHINFER_LIKE_TUNING_FILE", str(path))
    assert f"{path} cannot be used: there is no such file" in command("doctor --op norm", 1)
    monkeypatch.delenv("FLASHINFER_LIKE_TUNING_FILE")
    root.mkdir()
    path.write_text('{"format": 1, "gdn_pre')
    output = command("doctor --op norm", 1)
    assert f"{path} cannot be used: it is not plain JSON" in output and "Nothing" not in output
    path.write_bytes((released.FOLDER / "tuning.json").read_bytes())
    entries = "1 for the NVIDIA A100-SXM4-80GB; 1 for the NVIDIA H200"
    assert f"tuning     {path}, entries: {entries}" in command("doctor --op norm")


def test_doctor_lists_what_is_tuned_for_each_card(command, root, monkeypatch):
    plug_in(monkeypatch, "sm_90a")
    keys = [
        entries.TuningKey("some card", "sm_90a", 132, name, "bf16", *((1,) * len(x) for x in y[:2]))
        for name, y in entries.OPERATIONS.items()
        if name in ("gdn_decode", "norm")
    ]
    root.mkdir()
    tuning_file.write(root / "tuning.json", dict.fromkeys(keys, (1,)))
    output = command("doctor --op norm")
    assert "tuned      some card, sm_90a, 132 SMs: 1 gdn_decode, 1 norm\n" in output
    assert "tuned      some card, sm_90a, 80 SMs: nothing\n" in output


@pytest.mark.parametrize("name", ["build", "explain"])
def test_an_architecture_without_its_suffix_is_told_its_name(command, capsys, name):
    with pytest.raises(SystemExit):
        command(f"{name} --arch sm_90")
    assert "is called sm_90a" in capsys.readouterr().err


def test_doctor_names_a_card_without_a_kernel(command, monkeypatch):
    plug_in(monkeypatch, "sm_70")
    assert "no kernel for sm_70" in command("doctor", status=1)


def test_doctor_names_a_cache_that_cannot_execute(command, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    assert "forbids execution" in command("doctor", status=1)
