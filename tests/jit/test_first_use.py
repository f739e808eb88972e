"""The real package in a new process: what importing it does, and when it compiles."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import flashinfer_like
from flashinfer_like.cli import build, main
from flashinfer_like.jit import loader, machine
from toy_project import NO_NVCC, OBEY_PERMISSIONS, REPOSITORY, copy, snapshot

PRELUDE = """
import os, sys, torch
from flashinfer_like import chunk_gated_delta_rule, reference, warmup

def inputs(device, tokens=100, key_heads=1, heads=2):
    q, k = torch.randn(2, tokens, key_heads, 128, device=device).div(16).bfloat16()
    return q, k, torch.randn(tokens, heads, 128, device=device).bfloat16()

def check(output, tensors):
    assert reference.relative_error(output, reference.gated_delta_rule(*tensors)[0]) < 1e-2

torch.manual_seed(0)
"""


def run(script, cache=None):
    """The script's standard error."""
    env = {**os.environ, **({"FLASHINFER_LIKE_CACHE_DIR": str(cache)} if cache else {})}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(
        command, cwd=REPOSITORY, env=env, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


@DEVICES
def test_import_then_fork(device):
    run(f"""
        assert "tvm_ffi" not in sys.modules and not torch.cuda.is_initialized()
        if os.fork() == 0:
            tensors = inputs({device!r})
            check(chunk_gated_delta_rule(*tensors), tensors)
        else:
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """)


@DEVICES
def test_no_shape_compiles_after_a_warm_up(device, tmp_path):
    script = f"""
        from flashinfer_like import BuildError, gdn_decode

        random_state = torch.get_rng_state()
        warmup({device!r})
        assert torch.equal(random_state, torch.get_rng_state())
        os.environ["FLASHINFER_LIKE_NO_COMPILE"] = "1"
        for tokens, key_heads, heads, state, offsets, use_cp in [
            (1, 1, 1, torch.float32, torch.int32, "auto"),
            (700, 2, 6, torch.bfloat16, torch.int64, True),
            (65, 4, 4, torch.float8_e4m3fn, torch.int32, False),
        ]:
            tensors = inputs({device!r}, tokens, key_heads, heads)
            output = chunk_gated_delta_rule(
                *tensors,
                initial_state=torch.zeros(1, heads, 128, 128, device={device!r}).to(state),
                cu_seqlens=torch.tensor([0, tokens], dtype=offsets, device={device!r}),
                use_cp=use_cp,
            )
            check(output, tensors)
        q, k, v = (tensor[:, None] for tensor in inputs({device!r}, 3))
        state, gate = v.new_zeros(3, 2, 128, 128), v.new_zeros(3, 1, 2)
        gdn_decode.gated_delta_rule_decode_pretranspose(
            q, k, v, state, gate[0, 0], gate, gate[0, 0], gate
        )
        assert state.any()
        try:
            warmup({device!r}, torch.float16)
        except BuildError as error:
            print(error, file=sys.stderr)
    """
    messages = run(script, tmp_path)
    assert messages.count("flashinfer_like: compiling") == 2  # prefill and decode
    # On the CPU a module serves every dtype.
    assert ("forbids compiling" in messages) == (device == "cuda")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dtype": torch.float64}, TypeError, "float64"),
        ({"backend": "other"}, ValueError, "backend is 'other'"),
        ({"key_dim": -1}, ValueError, "key_dim is -1"),
        ({"value_dim": 512}, ValueError, "128 and 512"),
        ({"attention_value_dim": 64}, ValueError, "attention_dim is None"),
        ({"attention_dim": 64, "attention_value_dim": 0}, ValueError, "attention_value_dim is 0"),
        ({"attention_dim": 64, "attention_value_dim": 512}, ValueError, "v has head size 512"),
    ],
)
def test_warm_up_refuses_what_a_call_would(arguments, error, message):
    with pytest.raises(error, match=message):
        flashinfer_like.warmup("cpu", **arguments)


def test_built_cache_serves_a_read_only_image_without_compilers(tmp_path, monkeypatch):
    own = machine.instruction_set_flags()
    monkeypatch.setattr(machine, "instruction_sets", lambda: {"this CPU alone, for speed": own})
    # The command compiles the module that the image runs. The suite's own cache has the others.
    for sources in build.list_builds(["cpu"]).values():
        if sources.module != "gdn_prefill_cpu":
            folder = loader.ensure_built(sources).library.parent
            copy(folder, tmp_path / "built" / folder.parent.name / folder.name)
    monkeypatch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(tmp_path / "built"))
    assert main(["build", "--arch", "cpu"]) == 0
    image = (tmp_path / "built").rename(tmp_path / "image")
    subprocess.run(["chmod", "-R", "a-w", image], check=True)
    before = snapshot(image)
    script = """
os.environ.update(PATH="", CXX="")
tensors = inputs("cpu")
check(chunk_gated_delta_rule(*tensors), tensors)
"""
    try:
        assert "flashinfer_like" not in run(OBEY_PERMISSIONS + script, image)
        assert snapshot(image) == before
    finally:
        subprocess.run(["chmod", "-R", "u+w", image], check=True)


@pytest.mark.cuda
def test_without_nvcc_the_kernels_come_from_torchs_nvrtc(tmp_path):
    script = """
tensors = inputs("cuda", 700, 2, 4)
for use_cp in (False, True):
    for backend in ("auto", "portable"):
        check(chunk_gated_delta_rule(*tensors, use_cp=use_cp, backend=backend), tensors)
"""
    run(NO_NVCC + script, tmp_path)
    records = [path.read_text() for path in tmp_path.glob("v1/*/*.json")]
    assert len(records) == 2 and all("NVRTC release" in record for record in records)


@pytest.mark.cuda
def test_first_call_during_graph_capture(tmp_path):
    script = """
        tensors = inputs("cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = chunk_gated_delta_rule(*tensors)
        output.fill_(float("nan"))
        graph.replay()
        check(output, tensors)
    """
    assert "flashinfer_like: compiling" in run(script, tmp_path)
