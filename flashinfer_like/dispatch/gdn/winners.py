"""How a measured winner carries over from the batches that were timed to those near them."""

from flashinfer_like.dispatch.gdn.cost import longest_tokens
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape, TuningKey, Winner, divide_up


def tuning_key(shape: PrefillShape, device: Device) -> TuningKey:
    """The key under which this call's winner is stored."""
    card = device.card.strip(), device.arch, device.processors
    sizes = shape.q_heads, shape.k_heads, shape.v_heads, shape.key_dim, shape.value_dim
    tokens, sequences = _power_of_two(max(shape.tokens, CHUNK)), _power_of_two(shape.sequences or 1)
    longest = _power_of_two(_longest_chunks(shape)) * CHUNK
    return TuningKey(*card, *sizes, shape.dtype, tokens, sequences, longest)


def to_winner(choice: Choice, shape: PrefillShape) -> Winner:
    """Keep the number of segments, not their length: it is their number that fills the card."""
    longest = _longest_chunks(shape)
    segments = divide_up(longest, choice.segment_chunks or longest)
    return Winner(choice.team_heads, choice.split_values, segments)


def tuned_choice(shape: PrefillShape, device: Device) -> Choice | None:
    """This call's winner at this call's length. None if it has none that the kernel can run."""
    winner = device.winners and device.winners.prefill.get(tuning_key(shape, device))
    # More segments than this would gain nothing, and each takes workspace.
    if not winner or not 1 <= winner.segments <= 2 * device.processors:
        return None
    heads, split, segments = winner
    length = divide_up(_longest_chunks(shape), segments) if segments > 1 else 0
    fits = 0 < heads << split <= device.processors and not shape.heads % heads
    return Choice(heads, split, length) if fits else None


def _longest_chunks(shape: PrefillShape) -> int:
    return divide_up(longest_tokens(shape), CHUNK)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
