"""The plans for carrying a state across ranks."""

from typing import NamedTuple

from flashinfer_like.dispatch.types import CpuArgs, Device

MAX_TOKENS = 2**31 - 1  # of all the ranks
_MOST_PIECES, _SHORTEST_PIECE = 16, 256


class NoArgs(NamedTuple):
    """The CUDA launchers have no choice to make."""


class CarryPlan(NamedTuple):
    module: str
    variant: str
    workspace_bytes: int
    launch_args: tuple[int, ...]


def plan_carry(name: str, device: Device) -> CarryPlan:
    """For the step of this name."""
    if device.arch == "cpu":
        return CarryPlan(f"carry_{name}_cpu", "default", 0, CpuArgs(device.processors))
    return CarryPlan(f"carry_{name}_cuda", "default", 0, NoArgs())


def count_pieces(tokens: int, heads: int, processors: int) -> int:
    """A slice that one sequence covers is run in this many pieces, side by side."""
    return max(min(processors // max(heads, 1), tokens // _SHORTEST_PIECE, _MOST_PIECES), 1)
