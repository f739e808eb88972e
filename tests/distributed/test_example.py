"""examples/train_long.py, which also shows that the functions work under DDP."""

import contextlib
import io
import os
import runpy
import subprocess
import sys
from pathlib import Path

import torch

from harness.targets import on

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_long.py"


def assert_learnt_alike(printed, tolerance):
    losses = torch.tensor([[*map(float, line.split())] for line in printed.splitlines()[-20:]])
    steps, together, alone = losses.T
    assert steps.tolist() == list(range(1, 21)) and together[-1] < together[0] / 2
    torch.testing.assert_close(together, alone, rtol=tolerance, atol=1e-5)


def compare(group, device):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert runpy.run_path(str(EXAMPLE))["compare"](device)
    return printed.getvalue()


@on("cpu", "cuda")
def test_four_ranks_learn_as_one_process_does(target, ranks):
    printed = ranks.run(4, compare, target.device, target=target.backend)[0]
    assert_learnt_alike(printed, target.pick(2e-2, cpu=1e-4))


@on("cpu", "cuda")
def test_torchrun_starts_it(target):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "1"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1", str(EXAMPLE)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment = os.environ | loopback | target.pick({}, cpu={"CUDA_VISIBLE_DEVICES": ""})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert f"512 tokens on {target.device.type}" in done.stdout
    assert_learnt_alike(done.stdout, target.pick(2e-2, cpu=1e-4))
