"""What goes into planning and what comes out. All are immutable and hashable."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

CHUNK = 64
"""Tokens per chunk. Checkpoints and context-parallel cuts fall on its multiples."""

UseCp = Literal["auto"] | bool


class Device(NamedTuple):
    """Where a call runs. A tuple, because every eager call hashes one."""

    arch: str  # "cpu", or a CUDA architecture such as "sm_90a"
    processors: int  # threads or SMs


@dataclass(frozen=True)
class PrefillShape:
    """All that the host knows about the size of a prefill."""

    tokens: int
    sequences: int
    max_seqlen: int  # a hint: it may steer the route, and nothing may rely on it
    q_heads: int
    k_heads: int
    v_heads: int
    key_dim: int
    value_dim: int
    dtype: str  # of q, k and v: "bf16", "fp16" or "fp32"
    state_bytes: int  # per state element, read plus written; 0 with no state

    @property
    def heads(self) -> int:
        """The head count of the output and the state."""
        return max(self.q_heads, self.v_heads)


@dataclass(frozen=True)
class Stage:
    """One step of a route. Stages with the same `launch` number share a launch."""

    name: str
    launch: int
    grid: tuple[int, ...]
    threads: int


@dataclass(frozen=True)
class PrefillPlan:
    """Which payload module runs a prefill, and how."""

    module: str
    variant: str
    route: str  # "cpu", "plain" or "cp"
    stages: tuple[Stage, ...]
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments
