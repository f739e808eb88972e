"""Measured figures that steer planning. They affect speed and never correctness."""

import math
from dataclasses import dataclass, replace

from flashinfer_like.dispatch.types import Device


@dataclass(frozen=True)
class PrefillTuning:
    """What the chunk kernel and the fix-up take on one kind of card, in microseconds."""

    launch: float  # one launch of the chunk kernel, until its first chunk and after its last
    job: float  # loading and storing a state
    split_job: float  # half of one
    hand_over: float
    output_chunk: float  # one chunk of one head, with outputs
    summary_chunk: float  # the same for M or N
    split_output_chunk: float  # with V split between two SMs
    split_summary_chunk: float
    cp_launches: float  # the two further launches of the CP route
    fix_up_row: float  # one segment, for each row of a state that a block takes
    bytes_per_us: float  # device memory
    shortest_part: int  # the fewest chunks on either side of a hand-over
    team_heads: int  # the most heads that walk a sequence side by side


# Fitted to a sweep of the choices on an H200. The H100 has the same SMs and slower memory.
HOPPER = PrefillTuning(
    launch=11.0,
    job=5.5,
    split_job=3.1,
    hand_over=5.5,
    output_chunk=2.19,
    summary_chunk=1.63,
    split_output_chunk=1.54,
    split_summary_chunk=1.28,
    cp_launches=8.9,
    fix_up_row=0.055,
    bytes_per_us=2.8e6,
    shortest_part=3,
    team_heads=4,
)


@dataclass(frozen=True)
class DecodeTuning:
    """From how many states for each SM a decode thread takes two rows, and from how many four."""

    two_passes: float = 0.4
    four_passes: float = math.inf


@dataclass(frozen=True)
class Tuning:
    """The figures for one card: an entry for each operation that has choices to make."""

    prefill: PrefillTuning
    decode: DecodeTuning = DecodeTuning()


@dataclass(frozen=True)
class Table:
    """The figures for one architecture."""

    default: Tuning
    cards: dict[str, Tuning]  # those that differ, by a whole word of their name


TABLES = {
    "sm_90a": Table(
        default=Tuning(prefill=HOPPER),  # an H100 SXM, whose SMs every Hopper card shares
        cards={"H200": Tuning(prefill=replace(HOPPER, bytes_per_us=4.0e6))},
    ),
}


def for_device(device: Device) -> Tuning:
    """The card's own figures, else its architecture's."""
    table = TABLES[device.arch]
    own = (table.cards[word] for word in device.card.split() if word in table.cards)
    return next(own, table.default)
