"""What a tuning file holds: for each operation, the keys of its entries and the winners' form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

AnyWinner = tuple[int, ...]
SomeWinner = TypeVar("SomeWinner", bound=AnyWinner)


class TuningKey(NamedTuple):
    """The calls that share a tuned choice. `OPERATIONS` names the numbers in its last fields."""

    card: str
    arch: str
    processors: int
    operation: str
    dtype: str
    geometry: tuple[int, ...]  # what must be equal
    bucket: tuple[int, ...]  # counts, each rounded up to a power of two


class Winner(NamedTuple):
    """GDN's choice that was measured to beat the cost model's, in a form that suits any length."""

    team_heads: int
    split_values: bool
    segments: int  # of the longest sequence; 1 is the plain route


class KdaWinner(NamedTuple):
    """The same for the rules with per-channel gates."""

    block_rows: int  # of a state
    segments: int


class HopperScansWinner(NamedTuple):
    """The two scans of GDN's backward pass on Hopper."""

    cuts: bool  # They go in turn, and the device cuts long sequences.
    reverse_percent: int  # of the SMs, for the reverse scan


class ScansWinner(NamedTuple):
    """The two scans of a backward pass by mma.sync."""

    block_rows: int
    side_by_side: bool
    segments: int  # of a sequence of the likely longest length; 1 for no cuts


class DecodeWinner(NamedTuple):
    passes: int  # rows of a state that a thread takes


class StepsWinner(NamedTuple):
    parts: int  # blocks that share a state


class AttentionWinner(NamedTuple):
    section_mib: int  # of K and V, that blocks share through L2 at one time


class AttentionBackwardWinner(NamedTuple):
    section_mib: int
    section_jobs: int  # of keys, whose queries L2 holds together
    head_parts: int  # jobs that share the query heads of a block of keys
    one_pass: bool


class RunWinner(NamedTuple):
    """A forward pass of the convolution or the norm."""

    block_steps: int  # rounds of loads that a block makes


class GridWinner(NamedTuple):
    """A backward pass of either."""

    blocks_per_sm: int


class ResidualsWinner(NamedTuple):
    """A pass of the attention residuals. The fields are those of its planner's `Choice`."""

    team_warps: int
    stages: int
    keep_queries: bool
    few: bool


class Layout(NamedTuple):
    """The names of the fields in one operation's entries."""

    geometry: tuple[str, ...]
    bucket: tuple[str, ...]
    winner: type[AnyWinner]  # a NamedTuple


FLAGS = {"may_cut", "keeps_states", "fp32_states", "deterministic", "merge"}  # The rest count.

_DELTA = "q_heads", "k_heads", "v_heads", "key_dim", "value_dim"
_STEP = "key_heads", "heads", "key_dim", "value_dim"
_ATTENTION = "heads", "kv_heads", "head_dim", "value_dim"
_BATCH = "tokens", "sequences"
_PREFILL = _DELTA, (*_BATCH, "longest")
_BACKWARD = (*_DELTA, "may_cut"), _BATCH
_STEPS = (*_STEP, "keeps_states", "fp32_states"), ("length", "sequences")
# A winner changes a token's bits, which may not depend on its batch. So there are no buckets.
_RESIDUALS = ("merge", "sources", "queries", "width"), ()

OPERATIONS = {
    "gdn_prefill": Layout(*_PREFILL, Winner),
    # Only for a call that passes over the Hopper kernel. The list above serves every other.
    "gdn_portable_prefill": Layout(*_PREFILL, Winner),
    "kda_prefill": Layout(*_PREFILL, KdaWinner),
    "gdn2_prefill": Layout(*_PREFILL, KdaWinner),
    "gdn_hopper_backward": Layout(*_BACKWARD, HopperScansWinner),
    "gdn_portable_backward": Layout(*_BACKWARD, ScansWinner),
    "kda_backward": Layout(*_BACKWARD, ScansWinner),
    "gdn2_backward": Layout(*_BACKWARD, ScansWinner),
    "gdn_decode": Layout(_STEP, ("sequences",), DecodeWinner),
    "gdn_steps": Layout(*_STEPS, StepsWinner),
    "kda_steps": Layout(*_STEPS, StepsWinner),
    "attention": Layout(_ATTENTION, (*_BATCH, "keys"), AttentionWinner),
    "paged_attention": Layout(_ATTENTION, _BATCH, AttentionWinner),
    "attention_backward": Layout(
        (*_ATTENTION, "deterministic"), (*_BATCH, "keys"), AttentionBackwardWinner
    ),
    "conv": Layout(("channels",), _BATCH, RunWinner),
    "conv_backward": Layout(("channels",), _BATCH, GridWinner),
    "norm": Layout(("size",), ("rows",), RunWinner),
    "norm_backward": Layout(("size",), ("rows",), GridWinner),
    "residuals": Layout(*_RESIDUALS, ResidualsWinner),
    "residuals_backward": Layout(*_RESIDUALS, ResidualsWinner),
}
"""By the name of its list in the file."""


@dataclass(frozen=True, eq=False)
class Winners:
    """A tuning file's contents. Hashed by identity, so that their size costs a call nothing."""

    entries: Mapping[TuningKey, AnyWinner]

    def choose(
        self, key: TuningKey, candidates: Callable[[], Sequence[SomeWinner]]
    ) -> SomeWinner | None:
        """The key's winner, if it is among the candidates. Without one they are never listed."""
        if (winner := self.entries.get(key)) is None:
            return None
        return next((candidate for candidate in candidates() if candidate == winner), None)
