"""`FLASHINFER_LIKE_CHECK=1` for a decode step. These checks synchronise."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like.gdn.contents import Slots


def check(tensors: tuple[Any, ...]) -> None:
    """Raise ValueError for the first mistake found. Nothing can be read during graph capture."""
    *_, a, b, _, _, pool, reads, writes = tensors
    if pool.is_cuda and torch.cuda.is_current_stream_capturing():
        return
    read_slots = None if reads is None else reads.tolist()
    for name, gates in (("a", a), ("b", b)):
        for sequence, _, head in gates.isnan().nonzero().tolist():
            if read_slots is None or read_slots[sequence] != -1:
                raise ValueError(f"{name}[{sequence}, 0, {head}] is nan; it must be a number")
    if read_slots is not None:
        _check_slots(pool, read_slots, writes)


def _check_slots(pool: Tensor, read_slots: list[int], writes: Tensor | None) -> None:
    """Name a slot that lies outside the pool, or that one sequence writes and another uses."""
    slots = Slots({"initial_state": pool})
    for sequence, slot in enumerate(read_slots):
        slots.read(sequence, slot, f"initial_state_indices[{sequence}]")
    name = "initial_state_indices" if writes is None else "output_state_indices"
    for sequence, slot in enumerate(read_slots if writes is None else writes.tolist()):
        if read_slots[sequence] != -1:
            slots.write(sequence, "initial_state", slot, f"{name}[{sequence}]")
