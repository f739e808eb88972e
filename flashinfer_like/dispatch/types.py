"""What goes into planning and what comes out. All are immutable and hashable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

CHUNK = 64
"""Tokens per chunk. Checkpoints and context-parallel cuts fall on its multiples."""

UseCp = Literal["auto"] | bool


class TuningKey(NamedTuple):
    """The calls that share a tuned choice: one whole geometry, and one bucket of batch sizes."""

    card: str
    arch: str
    processors: int
    q_heads: int
    k_heads: int
    v_heads: int
    key_dim: int
    value_dim: int
    dtype: str
    # The bucket's upper ends, which are powers of two.
    tokens: int
    sequences: int
    longest: int


class Winner(NamedTuple):
    """A choice that was measured to beat the cost model's, in a form that suits any length."""

    team_heads: int
    split_values: bool
    segments: int  # of the longest sequence; 1 is the plain route


@dataclass(frozen=True, eq=False)
class Winners:
    """A tuning file's contents. Hashed by identity, so that their size costs a call nothing."""

    prefill: Mapping[TuningKey, Winner]


class Device(NamedTuple):
    """Where a call runs. A tuple, because every eager call hashes one."""

    arch: str  # "cpu", or a CUDA architecture such as "sm_90a"
    processors: int  # threads or SMs
    card: str = ""  # the driver's name for it, such as "NVIDIA H200"
    winners: Winners | None = None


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
