import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import flashinfer_like
from flashinfer_like import dispatch
from flashinfer_like.cli import demo, main
from flashinfer_like.jit import manifest
from toy_project import REPOSITORY


def rows(output, label):
    return [line.split(maxsplit=1)[1] for line in output.splitlines() if line.startswith(label)]


@pytest.fixture(autouse=True)
def few_timed_calls(monkeypatch):
    monkeypatch.setattr(demo, "_TIMED_CALLS", 1)


def demo_errors(output):
    return [float(number) for number in re.findall(r"\d\.\de-\d+", rows(output, "error")[0])]


def test_verify_passes_then_names_each_damaged_file(tmp_path, monkeypatch, capsys):
    payload = shutil.copytree(manifest.PAYLOAD_DIR, tmp_path / "payload")
    monkeypatch.setattr(manifest, "PAYLOAD_DIR", payload)
    assert main(["verify"]) == 0
    assert "gdn_prefill_cpu" in capsys.readouterr().out
    (payload / "host/ffi.h").write_text("changed")
    (payload / "common/tensor.h").unlink()
    assert main(["verify"]) == 1
    message = capsys.readouterr().err
    assert "host/ffi.h has SHA-256" in message
    assert "common/tensor.h cannot be read" in message


def test_demo_on_the_cpu(capsys):
    assert main(["demo", "--cpu"]) == 0
    output = capsys.readouterr().out
    assert rows(output, "route")[0].startswith("cpu")
    assert "ms a call" in output
    assert 0 < max(demo_errors(output)) < 5e-3


@pytest.mark.cuda
def test_demo_on_the_gpu(capsys):
    assert main(["demo"]) == 0
    assert rows(capsys.readouterr().out, "device")[0].startswith("sm_")


def test_demo_on_a_gpu_without_a_kernel_uses_the_cpu(monkeypatch, capsys):
    card = SimpleNamespace(major=7, minor=0, multi_processor_count=80, name="old card")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)  # Not a device already described.
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "no kernel for the old card (the device is sm_70" in output
    assert rows(output, "route")[0].startswith("cpu")


@pytest.mark.parametrize("factor", [1.05, float("nan")])
def test_demo_fails_on_a_wrong_result(monkeypatch, capsys, factor):
    right = flashinfer_like.chunk_gated_delta_rule

    def wrong(**arguments):
        output, state = right(**arguments)
        return output, state * factor

    monkeypatch.setattr(flashinfer_like, "chunk_gated_delta_rule", wrong)
    assert main(["demo", "--cpu"]) == 1
    assert "the result is wrong" in capsys.readouterr().err


def test_demo_without_a_compiler_gives_the_remedy(tmp_path):
    env = {**os.environ, "CXX": "absent-compiler", "FLASHINFER_LIKE_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "flashinfer_like", "demo", "--cpu"]
    result = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Install g++" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "shape", "device", "options"),
    [
        ("", (8192, 1, 8192, 16, 16, 32, 128, 128, "bf16", 8), ("sm_90a", 132), {}),
        (
            "7000+37x32 --heads 8/2/2 --dtype fp16 --state none --use-cp True --processors 78",
            (8184, 33, 7000, 8, 2, 2, 128, 128, "fp16", 0),
            ("sm_90a", 78),
            {"use_cp": True},
        ),
        (
            "4096x2 --heads 4 --max-seqlen 9 --cp-chunk-len 256",
            (8192, 2, 9, 4, 4, 4, 128, 128, "bf16", 8),
            ("sm_90a", 132),
            {"cp_chunk_len": 256},
        ),
        (
            "100 --heads 30 --head-size 96/192 --arch cpu --processors 2 --batch-invariant",
            (100, 1, 100, 30, 30, 30, 96, 192, "bf16", 8),
            ("cpu", 2),
            {"batch_invariant": True},
        ),
    ],
)
def test_explain_prints_the_plan(capsys, arguments, shape, device, options):
    assert main(["explain", *arguments.split()]) == 0
    output = capsys.readouterr().out
    plan = dispatch.plan_prefill(dispatch.PrefillShape(*shape), dispatch.Device(*device), **options)
    assert rows(output, "batch") == ["tokens {}, sequences {}, longest {}".format(*shape)]
    assert rows(output, "heads") == ["q/k/v {}/{}/{}, size {}/{}, {}".format(*shape[3:])]
    assert rows(output, "route")[0].startswith(f"{plan.route} ")
    assert rows(output, "workspace")[0].startswith(f"{plan.workspace_bytes} bytes")
    for line, stage in zip(rows(output, "stage"), plan.stages, strict=True):
        assert line.startswith(stage.name)
        assert f"launch {stage.launch}, grid {stage.grid[0]}" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("explain 12x", "'12x' is not like"),
        ("explain 12x0", "'12x0' is not like"),
        ("explain --heads 1/2/3/4", "'1/2/3/4' is not like"),
        ("explain --heads 3/4", "3, 3 and 4 heads"),
        ("explain --dtype fp32", "fp32"),
        ("explain --arch sm_70", "sm_70"),
        ("explain --processors 0", "0 processors"),
        ("explain --rule kda --processors 0", "0 processors"),
        ("explain --rule kda --head-size 96", "64 or 128 for k"),
        ("explain --rule kda --backend portable", "no choice of --backend"),
        ("selftest --op gdn mamba", "--op is 'mamba'; it must be among attention, carry,"),
        ("selftest --timeout 0", "--timeout is 0"),
        ("selftest --timeout nan", "--timeout is nan"),
        ("selftest --jobs 0", "--jobs is 0"),
        ("explain 1x99999999999999", "99999999999999 tokens"),
    ],
)
def test_bad_usage_is_named(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("rule", ["kda", "gdn2"])
@pytest.mark.parametrize(
    ("arguments", "route"),
    [("8192", "cp"), ("8192 --use-cp false", "plain"), ("1024x32", "plain")],
)
def test_explain_knows_per_channel_gates(capsys, rule, arguments, route):
    assert main(["explain", *arguments.split(), "--rule", rule, "--heads", "8"]) == 0
    output = capsys.readouterr().out
    assert rows(output, "route") == [f"{route} (kda_prefill_cuda, variant bf16_k128)"]


@pytest.mark.parametrize("arguments", ["--backend portable", "--arch sm_89", "--head-size 96/192"])
def test_explain_names_the_portable_kernel(capsys, arguments):
    assert main(["explain", *arguments.split()]) == 0
    assert "(gdn_prefill_portable, variant bf16_k128)" in capsys.readouterr().out
