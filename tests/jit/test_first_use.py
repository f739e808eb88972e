"""The real package in a new process: what importing it does, and when it compiles."""

import os
import subprocess
import sys
import textwrap

import pytest

from toy_project import REPOSITORY

PRELUDE = """
import os, sys, torch
from flashinfer_like import chunk_gated_delta_rule, reference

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
def test_only_the_first_shape_compiles(device, tmp_path):
    script = f"""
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
    """
    assert run(script, tmp_path).count("flashinfer_like: compiling") == 1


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
