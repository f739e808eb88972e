"""What goes into planning and what comes out. All are immutable and hashable."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, Literal, NamedTuple, TypeVar

from flashinfer_like.dispatch.entries import Winners
from flashinfer_like.dispatch.tuning import TABLES, Tuning

CHUNK = 64
"""Tokens per chunk. Checkpoints and context-parallel cuts fall on its multiples."""

UseCp = Literal["auto"] | bool
_Class = TypeVar("_Class", bound=type[Any])


def quick_init(cls: _Class) -> _Class:
    """Let a frozen dataclass store all its fields at once, in a quarter of the time."""
    names = [each.name for each in fields(cls)]
    scope = dict[str, Any](store=object.__setattr__)
    values = "{" + ", ".join(f"{name!r}: {name}" for name in names) + "}"
    exec(f"def __init__(self, {', '.join(names)}): store(self, '__dict__', {values})", scope)
    scope["__init__"].__defaults__ = cls.__init__.__defaults__
    cls.__init__ = wraps(cls.__init__)(scope["__init__"])
    return cls


class Device(NamedTuple):
    """Where a call runs. Tools and tests force a plan through the last three fields."""

    arch: str  # "cpu", or a CUDA architecture such as "sm_90a"
    processors: int  # threads or SMs
    card: str = ""  # the driver's name for it, such as "NVIDIA H200"
    winners: Winners | None = None
    figures: Tuning | None = None  # instead of the tables'
    pick: Callable[[list[Any]], Any] | None = None  # among a planner's choices, instead of it

    @property
    def tuning(self) -> Tuning:
        """The card's own figures, else its architecture's."""
        table = TABLES[self.planned_arch()]
        for word in self.card.split():
            if word in table.cards:
                return self.figures or table.cards[word]
        return self.figures or table.default

    def planned_arch(self) -> str:
        """The architecture whose limits and figures a GPU gets. Refuses one that has no kernel.

        An unlisted card gets those of the one with the least shared memory that launches alike.
        """
        if self.arch in TABLES:
            return self.arch
        if not re.fullmatch(r"sm_(8|9|1[012])\d", self.arch) or f"{self.arch}a" in TABLES:
            raise ValueError(
                f"the device is {self.arch}; the supported ones are {', '.join(TABLES)}, "
                "other cards from sm_80 to sm_129, and cpu"
            )
        return "sm_86" if self.arch.startswith("sm_8") else "sm_120"


class CpuArgs(NamedTuple):
    """The plan, as every CPU launcher takes it."""

    threads: int


@quick_init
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


@quick_init
@dataclass(frozen=True)
class PrefillPlan:
    """Which payload module runs a prefill, and how."""

    module: str
    variant: str
    route: str  # "cpu", "plain" or "cp"
    stages: tuple[Stage, ...]
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments
    # An entry of the tuning file chose it. Plans that launch alike are equal, and print alike.
    tuned: bool = field(default=False, compare=False, repr=False)


class BackwardPlan(NamedTuple):
    """Which payload module runs a backward pass, and how."""

    module: str
    variant: str
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments


def cpu_backward(module: str, device: Device) -> BackwardPlan:
    """The launcher can read the lengths, so it sizes its own scratch space."""
    return BackwardPlan(module, "default", 0, CpuArgs(device.processors))


def cpu_prefill(module: str, device: Device) -> PrefillPlan:
    """One route serves every call: it never cuts a sequence, so it is batch invariant too."""
    stages = (Stage("prefill", 0, (1,), device.processors),)
    return PrefillPlan(module, "default", "cpu", stages, 0, CpuArgs(device.processors))


def divide_up(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


def longest_tokens(shape: PrefillShape) -> int:
    """The hint, or the mean length if that is more: a hint below the mean is wrong."""
    mean = -(-shape.tokens // (shape.sequences or 1)) or 1
    return shape.max_seqlen if shape.max_seqlen > mean else mean


def state_rows(shape: PrefillShape, has_cuts: bool) -> int:
    """The most that a block or its team keeps. With cuts there is M too, which has K rows."""
    return max(shape.value_dim, shape.key_dim if has_cuts else 0)


def fix_up_crews(shape: PrefillShape, cuts: int, most: int) -> int:
    """Sequences that are fixed up at the same time. Only one with two cuts needs it."""
    return min(shape.sequences, cuts // 2, most) or 1


def hand_over_bytes(state_bytes: int, rows: int) -> int:
    """A block's workspace: a state, a flag for each 16 of its rows, and a claim for each round."""
    return state_bytes + 8 * (rows // 16 + 2)


def divisible(shape: PrefillShape, shortest_part: int) -> bool:
    """Whether the longest sequence has `shortest_part` chunks for each side of a hand-over."""
    return shape.max_seqlen > (2 * shortest_part - 1) * CHUNK


def most_cuts(shape: PrefillShape, segment_chunks: int) -> int:
    """No offsets give more cuts. A prefix that ends inside a chunk adds up to 63 tokens."""
    segment = segment_chunks * CHUNK
    cut_sequences = min(shape.sequences, shape.tokens // (segment - CHUNK + 2))
    return segment and (shape.tokens + cut_sequences * (CHUNK - 2)) // segment


def fit_segment(shape: PrefillShape, segment_chunks: int, cuts: int) -> int:
    """A workspace covers any offsets, so short segments in a large batch would take gigabytes."""
    while most_cuts(shape, segment_chunks) > cuts:
        segment_chunks *= 2
    return segment_chunks
