"""How a measured winner carries over from the batches that were timed to those near them."""

from flashinfer_like.dispatch.gdn.cost import Choice, longest_tokens
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, TuningKey, Winner, divide_up


def tuning_key(shape: PrefillShape, device: Device) -> TuningKey:
    """The key under which this call's winner is stored."""
    return TuningKey(
        card=device.card.strip(),
        arch=device.arch,
        processors=device.processors,
        q_heads=shape.q_heads,
        k_heads=shape.k_heads,
        v_heads=shape.v_heads,
        key_dim=shape.key_dim,
        value_dim=shape.value_dim,
        dtype=shape.dtype,
        tokens=_power_of_two(max(shape.tokens, CHUNK)),
        sequences=_power_of_two(max(shape.sequences, 1)),
        longest=_power_of_two(_longest_chunks(shape)) * CHUNK,
    )


def to_winner(choice: Choice, shape: PrefillShape) -> Winner:
    """Keep the number of segments, not their length: it is their number that fills the card."""
    longest = _longest_chunks(shape)
    segments = divide_up(longest, choice.segment_chunks or longest)
    return Winner(choice.team_heads, choice.split_values, segments)


def tuned_choice(shape: PrefillShape, device: Device) -> Choice | None:
    """This call's winner at this call's length. None if it has none that the kernel can run."""
    winner = device.winners and device.winners.prefill.get(tuning_key(shape, device))
    if not winner or winner.team_heads < 1 or shape.heads % winner.team_heads:
        return None
    # More segments than this would gain nothing, and each takes workspace.
    if not 1 <= winner.segments <= 2 * device.processors:
        return None
    length = divide_up(_longest_chunks(shape), winner.segments) if winner.segments > 1 else 0
    choice = Choice(winner.team_heads, winner.split_values, length)
    return choice if choice.team_size <= device.processors else None


def _longest_chunks(shape: PrefillShape) -> int:
    return divide_up(longest_tokens(shape), CHUNK)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
