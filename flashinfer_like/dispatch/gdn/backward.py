"""The plan for the backward pass of a prefill."""

from typing import NamedTuple

from flashinfer_like.dispatch import limits
from flashinfer_like.dispatch.types import CpuArgs, Device, PrefillShape


class BackwardPlan(NamedTuple):
    """Which payload module runs a backward pass, and how."""

    module: str
    variant: str
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments


def plan_backward(shape: PrefillShape, device: Device) -> BackwardPlan:
    """Choose the module for a backward pass, or raise if it lies outside the limits."""
    if device.arch != "cpu":
        raise ValueError(f"the device is {device.arch}; training runs on the CPU only")
    limits.check_counts(shape)
    limits.check_heads(shape.q_heads, shape.k_heads, shape.v_heads)
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    # The launcher can read the lengths, so it sizes its own scratch space.
    return BackwardPlan("gdn_backward_cpu", "default", 0, CpuArgs(device.processors))
