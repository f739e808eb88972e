"""Measured figures that steer planning. They affect speed and never correctness."""

from dataclasses import dataclass, replace

from flashinfer_like.dispatch.types import Device


@dataclass(frozen=True)
class PrefillTuning:
    """What the chunk kernel and the fix-up take on one kind of card, in microseconds."""

    launch: float  # one launch of the chunk kernel, until its first chunk and after its last
    job: float  # loading and storing a state
    output_chunk: float  # one chunk of one head, with outputs
    summary_chunk: float  # the same for M or N
    split_output_chunk: float  # with V split between two SMs
    split_summary_chunk: float
    fix_up_launch: float
    fix_up_step: float  # one segment, for as many heads as fill the card
    bytes_per_us: float  # device memory
    shortest_part: int  # the fewest chunks on either side of a hand-over
    team_heads: int  # the most heads that walk a sequence side by side


HOPPER = PrefillTuning(
    launch=5.0,
    job=2.0,
    output_chunk=1.7,
    summary_chunk=1.0,
    split_output_chunk=1.05,
    split_summary_chunk=0.8,
    fix_up_launch=2.0,
    fix_up_step=1.0,
    bytes_per_us=2.8e6,
    shortest_part=2,
    team_heads=4,
)


@dataclass(frozen=True)
class DecodeTuning:
    """From how many states for each SM a decode thread takes two rows, and from how many four."""

    two_passes: float = 0.0
    four_passes: float = 6.0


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
