"""Measured figures that steer planning. They affect speed and never correctness."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple


@dataclass(frozen=True)
class PrefillTuning:
    """What the chunk kernel and the fix-up take on one kind of card, in microseconds."""

    launch: float  # one launch of the chunk kernel, until its first chunk and after its last
    direct_saving: float  # on that, where no team has more than one job
    job: float  # loading and storing a state
    split_job: float  # half of one
    job_weight: float  # what a job adds between two others, in chunks with outputs
    split_job_weight: float
    hand_over: float
    output_chunk: float  # one chunk of one head, with outputs
    summary_chunk: float  # the same for M and N, or on the portable kernel for one of them
    split_output_chunk: float  # with V split between two SMs
    split_summary_chunk: float
    cp_rounds: float  # what the further rounds of the CP route add
    fix_up_row: float  # one segment, for each row of a state that a block takes
    bytes_per_us: float  # device memory
    contention: float  # by how much a job slows while device memory is busy
    shortest_part: int  # the fewest chunks on either side of a hand-over
    team_heads: int  # the most heads that walk a sequence side by side
    chunks_to_choose: int = 20  # from which a call with no hint leaves its plan to the device


# Fitted to a sweep of the choices on an H100. The H200 has the same SMs and quicker memory.
HOPPER = PrefillTuning(
    launch=15.4,
    direct_saving=7.4,
    job=3.75,
    split_job=2.5,
    job_weight=0.9,
    split_job_weight=1.3,
    hand_over=6.5,
    output_chunk=2.02,
    summary_chunk=1.8,
    split_output_chunk=1.43,
    split_summary_chunk=1.31,
    cp_rounds=3.5,
    fix_up_row=0.08,
    bytes_per_us=2.6e6,
    contention=0.06,
    shortest_part=2,
    team_heads=4,
)


# Fitted in the same way on an H200, for K = V = 128.
PORTABLE = replace(
    HOPPER,
    launch=8.9,
    direct_saving=0.0,
    job=6.6,
    split_job=6.6,
    hand_over=4.8,
    output_chunk=5.5,
    summary_chunk=3.35,
    split_output_chunk=3.33,
    split_summary_chunk=2.78,
    cp_rounds=6.8,
    fix_up_row=0.2,
    bytes_per_us=2.8e6,
    contention=0.0,
    shortest_part=3,
)


@dataclass(frozen=True)
class BackwardTuning:
    """What the two scans of GDN's Hopper backward pass take over one sequence, in microseconds."""

    split_chunk: float = 1.8  # side by side, with V split
    cuts: float = 80.0  # in turn and with cuts, beside their chunks
    cut_chunk: float = 9.5  # of one head in both of them then, on one SM
    reverse_share: float = 0.57  # of the SMs, side by side in a large batch


@dataclass(frozen=True)
class DecodeTuning:
    """From how many states for each SM a thread takes more rows."""

    two_passes: float = 0.4  # with one token
    two_parts: float = 1.5  # with several
    one_part: float = 3.5  # unless each token's state is written
    streaming: float = 7.0  # back to four parts, if they are written in fp32


class AttentionTile(NamedTuple):
    """A tiling that the Hopper attention module is built with."""

    queries: int
    keys: int
    head_dim: int  # the widest that it takes
    value_dim: int | None = None  # likewise, if that differs

    @property
    def name(self) -> str:
        values = f"v{self.value_dim}" if self.value_dim else ""
        return f"{self.queries}x{self.keys}x{self.head_dim}{values}"


@dataclass(frozen=True)
class AttentionTuning:
    """The tiles were measured on Hopper. The other figures are chosen by design."""

    tiles: tuple[AttentionTile, ...] = ()  # narrowest first; without one, the generic kernel runs
    generic_blocks: int = 2  # for each SM
    section_bytes: int = 16 << 20  # of K and V that blocks share through L2 at one time
    segment_keys: int = 512  # the fewest that a job takes when a sequence's keys are split
    spread_sequences: int = 2  # The workspace has room for the segments of this many at the least.


HOPPER_ATTENTION = AttentionTuning(
    tiles=(
        AttentionTile(192, 128, 64),
        AttentionTile(128, 192, 128),
        AttentionTile(128, 128, 192, 128),
        AttentionTile(128, 80, 256),
    )
)


class BackwardTile(NamedTuple):
    """A tiling that the Hopper module of attention's backward pass is built with."""

    rows: int  # keys or queries that a job keeps
    columns: int  # queries in a step of a job that keeps keys
    head_dim: int  # the widest that it takes
    value_dim: int
    one_pass_keys: int = 0  # the mean length from which one pass is quicker; 0 if it has none

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}x{self.head_dim}v{self.value_dim}"


@dataclass(frozen=True)
class AttentionBackwardTuning:
    tiles: tuple[BackwardTile, ...] = ()  # narrowest first; without one, the portable kernel runs
    portable_blocks: int = 2  # for each SM
    # With fewer jobs of keys than this for each block, a KV head's query heads may be shared out.
    waves: float = 0.9
    one_pass_waves: float = 3
    section_waves: float = 1.5  # jobs of keys for each block, whose queries L2 holds together


HOPPER_ATTENTION_BACKWARD = AttentionBackwardTuning(
    tiles=(
        BackwardTile(128, 128, 64, 64, one_pass_keys=1536),
        BackwardTile(128, 64, 128, 128, one_pass_keys=2048),
        BackwardTile(128, 64, 192, 128),
        BackwardTile(128, 64, 256, 256),
    )
)


@dataclass(frozen=True)
class ResidualsTuning:
    """Estimates for an H200, but for `cache_latency`, which is fitted to a sweep on an H100."""

    bytes_per_cycle: float = 18.0  # an SM's share of device memory
    latency: float = 1200.0  # of device memory, in cycles
    cache_latency: float = 600.0  # of L2
    merge_staged_bytes: int = 96 << 10  # of tokens on their way to an SM, or in use there
    # For 1 to 8 sources, the most queries whose forward pass is quickest with rows in registers.
    held_queries: tuple[int, ...] = (8, 8, 8, 7, 2, 2, 2, 2)


@dataclass(frozen=True)
class CutTuning:
    """What cuts add to a scan whose rounds and fix-up are launches, in microseconds."""

    summary: float = 0.95  # a chunk of M or of N, over one with outputs
    cuts: float = 12.0  # the further launches
    fix_up_step: float = 2.7  # for each middle segment
    hand_over: float = 20.0  # what a round with cuts loses if its blocks have several jobs
    shortest_part: int = 3


@dataclass(frozen=True)
class KdaTuning(CutTuning):
    """Microseconds at K = 128, roughly fitted on an H200 to the code with no wgmma."""

    prepare_chunk: float = 3.2  # four steps
    state_chunk: float = 2.9  # the same for 128 rows of the state
    serial_chunk: float = 1.9  # the least, however few the rows and channels
    job: float = 4.0  # loading and storing those rows
    replay: float = 8.0  # what the replay route's further launches add


HOPPER_KDA = KdaTuning(prepare_chunk=1.9, state_chunk=2.2, serial_chunk=2.6)


@dataclass(frozen=True)
class ScanTuning(CutTuning):
    """The backward pass's two scans, for head sizes up to K and V. Times are in microseconds."""

    key_dim: int = 128
    value_dim: int = 128
    # The rows of a state that a block may keep, each with a chunk's time in the reverse scan.
    tiles: tuple[tuple[int, float], ...] = ()
    job: float = 4.0
    replay: float = 0.93  # the other scan's time, over that one's


def _scans(
    tiles: dict[tuple[int, int], dict[int, float]], slowness: float = 1.0, **figures: Any
) -> tuple[ScanTuning, ...]:
    """From the tiles of each K and V, smallest first."""
    return tuple(
        ScanTuning(
            key_dim=key_dim,
            value_dim=value_dim,
            tiles=tuple((rows, slowness * time) for rows, time in times.items()),
            **figures,
        )
        for (key_dim, value_dim), times in tiles.items()
    )


_KDA_WGMMA_TILES = {
    (64, 64): {64: 2.6},
    (64, 256): {128: 3.4, 64: 2.6},
    (128, 64): {64: 3.3},
    (128, 256): {128: 4.3, 64: 3.3},
}
_KDA_TILES = {
    (64, 64): {64: 3.6, 32: 3.0},
    (64, 256): {128: 4.8, 64: 3.6, 32: 3.0},
    (128, 64): {64: 4.8, 32: 4.0},
    (128, 256): {128: 6.4, 64: 4.8, 32: 4.0},
}
_GDN_TILES = {
    (64, 256): {128: 3.4, 64: 2.7},
    (128, 256): {128: 5.0, 64: 3.9},
    (256, 256): {64: 6.5},
}
_GDN_SCANS: dict[str, Any] = {"job": 6.6, "replay": 0.83, "summary": 0.8}


@dataclass(frozen=True)
class LayerTuning:
    """The blocks of each kernel that an SM holds, and the most that a forward block takes."""

    conv_blocks: int = 7
    conv_backward_blocks: int = 4
    norm_blocks: int = 4
    norm_backward_blocks: int = 3
    conv_tokens: int = 16
    norm_steps: int = 1


@dataclass(frozen=True)
class Tuning:
    """The figures for one card: an entry for each operation that has choices to make."""

    prefill: PrefillTuning
    decode: DecodeTuning = DecodeTuning()
    attention: AttentionTuning = AttentionTuning()
    residuals: ResidualsTuning = ResidualsTuning()
    kda: KdaTuning = KdaTuning()
    portable: PrefillTuning = PORTABLE
    layer: LayerTuning = LayerTuning()
    backward: BackwardTuning = BackwardTuning()
    kda_scans: tuple[ScanTuning, ...] = _scans(_KDA_TILES)
    portable_scans: tuple[ScanTuning, ...] = _scans(_GDN_TILES, **_GDN_SCANS)
    attention_backward: AttentionBackwardTuning = AttentionBackwardTuning()


@dataclass(frozen=True)
class Table:
    """The figures for one architecture."""

    default: Tuning
    cards: dict[str, Tuning]  # those that differ, by a whole word of their name


def _estimated(slowness: float, bytes_per_us: float) -> Table:
    """For an architecture on which nothing was measured, from its tensor cores and memory."""
    figures = replace(
        PORTABLE,
        output_chunk=slowness * PORTABLE.output_chunk,
        summary_chunk=slowness * PORTABLE.summary_chunk,
        split_output_chunk=slowness * PORTABLE.split_output_chunk,
        split_summary_chunk=slowness * PORTABLE.split_summary_chunk,
        bytes_per_us=bytes_per_us,
    )
    scans = _scans(_KDA_TILES, slowness), _scans(_GDN_TILES, slowness, **_GDN_SCANS)
    return Table(
        Tuning(prefill=figures, portable=figures, kda_scans=scans[0], portable_scans=scans[1]), {}
    )


_H100 = Tuning(
    prefill=HOPPER,
    attention=HOPPER_ATTENTION,
    residuals=ResidualsTuning(held_queries=(8, 8, 8, 8, 6, 6, 5, 5)),
    kda=HOPPER_KDA,
    kda_scans=_scans(_KDA_WGMMA_TILES),
    attention_backward=HOPPER_ATTENTION_BACKWARD,
)
TABLES = {
    "sm_80": _estimated(1.3, 1.6e6),
    "sm_86": _estimated(2.0, 0.6e6),
    "sm_89": _estimated(1.5, 0.7e6),
    "sm_100a": _estimated(1.0, 6.5e6),
    "sm_103a": _estimated(1.0, 6.5e6),
    "sm_120": _estimated(1.4, 1.4e6),
    "sm_121": _estimated(1.4, 0.23e6),
    "sm_90a": Table(
        # An H100 SXM, whose SMs every Hopper card shares.
        default=_H100,
        cards={
            "H200": replace(
                _H100, prefill=replace(HOPPER, bytes_per_us=3.7e6), residuals=ResidualsTuning()
            )
        },
    ),
}
