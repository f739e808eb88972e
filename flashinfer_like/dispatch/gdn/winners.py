"""Turns GDN's choices into the winners that a tuning file holds, and back."""

from flashinfer_like.dispatch import limits, winners
from flashinfer_like.dispatch.entries import Winner
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import Device, PrefillShape


def rule_for(shape: PrefillShape, device: Device, backend: str) -> str:
    """Where both kernels can take a call, each has its own winners."""
    return "gdn_portable" if backend == "portable" and limits.suits_hopper(shape, device) else "gdn"


def to_winner(choice: Choice, shape: PrefillShape) -> Winner:
    """The choice in a form that suits any length."""
    segments = winners.count_segments(shape, choice.segment_chunks)
    return Winner(choice.team_heads, choice.split_values, segments)


def tuned_choice(shape: PrefillShape, device: Device, rule: str = "gdn") -> Choice | None:
    """This call's winner at this call's length. None if it has none that the kernel can run."""
    winner = winners.look_up(shape, device, rule)
    if not isinstance(winner, Winner):
        return None
    heads, split, segments = winner
    fits = 0 < heads << split <= device.processors and not shape.heads % heads
    return Choice(heads, split, winners.segment_length(shape, segments)) if fits else None
