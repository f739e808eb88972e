"""The plans for the two steps around a delta rule: the convolution and the gated norm."""

from collections.abc import Sequence
from typing import NamedTuple

from flashinfer_like.dispatch import winners
from flashinfer_like.dispatch.entries import AnyWinner, GridWinner, RunWinner
from flashinfer_like.dispatch.types import CHUNK, CpuArgs, Device, divide_up

MAX_COUNT = 2**30 - 1
MAX_CUDA_NORM_SIZE = 8192

# These follow payload/conv/portable/grid.h and payload/norm/portable/parameters.h.
_BLOCK_CHANNELS, _FETCHED_TOKENS, _CONV_SUMS = 512, 8, 5
_STEP_COLUMNS = 4096  # of all the rows that a block of the norm takes at a time

_CPU_ELEMENTS_PER_THREAD = 2**16  # take about as long as starting one

_RUNS = [RunWinner(steps) for steps in (1, 2, 4, 8)]
_GRIDS = [GridWinner(blocks) for blocks in (1, 2, 3, 4, 6, 8)]


class ConvArgs(NamedTuple):
    """The CUDA launchers' trailing arguments."""

    run_tokens: int  # that a block takes. Only the filter's gradient follows it in its bits.


class NormArgs(NamedTuple):
    """Likewise."""

    block_rows: int


class LayerPlan(NamedTuple):
    """Which payload module runs a pass, and how."""

    module: str
    variant: str
    workspace_bytes: int  # partial sums of a parameter's gradient
    launch_args: tuple[int, ...]


def plan_conv(
    tokens: int, sequences: int, channels: int, dtype: str, backward: bool, device: Device
) -> LayerPlan:
    """Divide a pass, or raise if it lies outside the stated limits."""
    module = "conv_backward" if backward else "conv"
    _check(dtype, channels, device, tokens=tokens, sequences=sequences)
    if device.arch == "cpu":
        return _cpu_plan(module, (tokens + 8 * sequences) * channels, device)
    figures = device.tuning.layer
    resident = figures.conv_backward_blocks if backward else figures.conv_blocks
    tuned = device.winners and _tuned(
        module, dtype, channels, device, max(tokens, CHUNK), sequences
    )
    if tuned and backward:
        resident = tuned
    runs = max(resident * device.processors // divide_up(channels, _BLOCK_CHANNELS), 1)
    run = _FETCHED_TOKENS * max(divide_up(tokens, runs * _FETCHED_TOKENS), 1 + backward)
    if not backward:
        run = _FETCHED_TOKENS * tuned if tuned else min(run, figures.conv_tokens)
    workspace = backward * 4 * divide_up(tokens, run) * _CONV_SUMS * channels
    return LayerPlan(f"{module}_cuda", dtype, workspace, ConvArgs(run))


def plan_norm(rows: int, size: int, dtype: str, backward: bool, device: Device) -> LayerPlan:
    """Likewise."""
    _check(dtype, size, device, rows=rows)
    if device.arch == "cpu":
        return _cpu_plan("norm", rows * size, device)
    if size > MAX_CUDA_NORM_SIZE:
        raise ValueError(f"x has {size} columns; CUDA supports up to {MAX_CUDA_NORM_SIZE}")
    figures, wide = device.tuning.layer, size > 256
    step = _STEP_COLUMNS * (1 + wide) >> (size - 1).bit_length()
    resident = 1 if wide else figures.norm_backward_blocks if backward else figures.norm_blocks
    operation = "norm_backward" if backward else "norm"
    tuned = device.winners and _tuned(operation, dtype, size, device, max(rows, CHUNK))
    if tuned and backward:
        resident = tuned
    steps = max(divide_up(rows, step * resident * device.processors), 1)
    block_rows = step * (steps if backward else tuned or min(steps, figures.norm_steps))
    workspace = backward * 4 * divide_up(rows, block_rows) * size
    return LayerPlan("norm_cuda", dtype, workspace, NormArgs(block_rows))


def _tuned(operation: str, dtype: str, columns: int, device: Device, *counts: int) -> int:
    """A forward block's steps, or a backward pass's blocks for each SM. 0 without a winner."""
    key = winners.key_for(device, operation, dtype, (columns,), *counts)
    candidates: Sequence[AnyWinner] = _GRIDS if operation.endswith("backward") else _RUNS
    winner = winners.follow(device, key, lambda: candidates)
    return winner[0] if winner else 0


def _cpu_plan(module: str, elements: int, device: Device) -> LayerPlan:
    threads = max(min(device.processors, elements // _CPU_ELEMENTS_PER_THREAD), 1)
    return LayerPlan(f"{module}_cpu", "default", 0, CpuArgs(threads))


def _check(dtype: str, columns: int, device: Device, **counts: int) -> None:
    for name, count in (*counts.items(), ("columns", columns)):
        if count > MAX_COUNT:
            raise ValueError(f"the call has {count} {name}; up to {MAX_COUNT} are supported")
    if columns < 1:
        raise ValueError("x has no columns; it needs at least one")
    if device.arch == "cpu":
        return
    device.planned_arch()
    if dtype == "fp32":
        raise TypeError("x is fp32; CUDA supports bf16 and fp16")
    if columns % 8:
        raise ValueError(f"x has {columns} columns; CUDA supports the multiples of 8")
