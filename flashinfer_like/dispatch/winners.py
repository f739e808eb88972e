"""How a measured winner carries over from the batches that were timed to those near them."""

from flashinfer_like.dispatch.types import (
    CHUNK,
    AnyWinner,
    Device,
    PrefillShape,
    TuningKey,
    divide_up,
    longest_tokens,
)


def tuning_key(shape: PrefillShape, device: Device, rule: str = "gdn") -> TuningKey:
    """The key under which this call's winner is stored."""
    card = device.card.strip(), device.arch, device.processors
    sizes = shape.q_heads, shape.k_heads, shape.v_heads, shape.key_dim, shape.value_dim
    tokens, sequences = _power_of_two(max(shape.tokens, CHUNK)), _power_of_two(shape.sequences or 1)
    longest = _power_of_two(_longest_chunks(shape)) * CHUNK
    return TuningKey(*card, *sizes, shape.dtype, tokens, sequences, longest, rule)


def look_up(shape: PrefillShape, device: Device, rule: str) -> AnyWinner | None:
    """This call's winner, if it has one with a sensible number of segments."""
    winner = device.winners.prefill.get(tuning_key(shape, device, rule)) if device.winners else None
    # More segments than this would gain nothing, and each takes workspace.
    return winner if winner and 1 <= winner.segments <= 2 * device.processors else None


def count_segments(shape: PrefillShape, segment_chunks: int) -> int:
    """Winners keep the number of segments, not their length: the number is what fills the card."""
    longest = _longest_chunks(shape)
    return divide_up(longest, segment_chunks or longest)


def segment_length(shape: PrefillShape, segments: int) -> int:
    """In chunks, at this call's longest length. 0 stands for no cuts."""
    return divide_up(_longest_chunks(shape), segments) if segments > 1 else 0


def _longest_chunks(shape: PrefillShape) -> int:
    return divide_up(longest_tokens(shape), CHUNK)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
