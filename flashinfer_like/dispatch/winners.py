"""How a measured winner carries over from the batches that were timed to those near them."""

from collections.abc import Callable, Sequence

from flashinfer_like.dispatch.entries import AnyWinner, SomeWinner, TuningKey
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, divide_up, longest_tokens


def key_for(
    device: Device, operation: str, dtype: str, geometry: tuple[int, ...], *counts: int
) -> TuningKey:
    """The key under which the winner for a call with these counts is stored."""
    card, bucket = device.card.strip(), tuple([power_of_two(count) for count in counts])
    return TuningKey(card, device.arch, device.processors, operation, dtype, geometry, bucket)


def follow(
    device: Device, key: TuningKey, candidates: Callable[[], Sequence[SomeWinner]]
) -> SomeWinner | None:
    """The stored winner, if it is one of the `candidates`: all that this very call may take.

    They are also what the tuner times. A candidate must mean the same across its key's bucket.
    """
    return device.winners.choose(key, candidates) if device.winners and not device.pick else None


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length() if at_least else 1


def delta_geometry(shape: PrefillShape) -> tuple[int, ...]:
    return shape.q_heads, shape.k_heads, shape.v_heads, shape.key_dim, shape.value_dim


def tuning_key(shape: PrefillShape, device: Device, rule: str = "gdn") -> TuningKey:
    """A prefill's key."""
    counts = max(shape.tokens, CHUNK), shape.sequences, _longest_chunks(shape) * CHUNK
    return key_for(device, f"{rule}_prefill", shape.dtype, delta_geometry(shape), *counts)


def look_up(shape: PrefillShape, device: Device, rule: str) -> AnyWinner | None:
    """A prefill's winner. Its planner has too many candidates to list, so it checks this one."""
    winner = device.winners.entries.get(tuning_key(shape, device, rule)) if device.winners else None
    # More segments than this would gain nothing, and each takes workspace.
    return winner if winner and 1 <= winner[-1] <= 2 * device.processors else None


def count_segments(shape: PrefillShape, segment_chunks: int) -> int:
    """Winners keep the number of segments, not their length: the number is what fills the card."""
    longest = _longest_chunks(shape)
    return divide_up(longest, segment_chunks or longest)


def segment_length(shape: PrefillShape, segments: int) -> int:
    """In chunks, at this call's longest length. 0 stands for no cuts."""
    return divide_up(_longest_chunks(shape), segments) if segments > 1 else 0


def _longest_chunks(shape: PrefillShape) -> int:
    return divide_up(longest_tokens(shape), CHUNK)
