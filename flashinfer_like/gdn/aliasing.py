"""What to do when a tensor that the kernel writes shares memory with another argument."""

from flashinfer_like.gdn.arguments import STATES, TENSORS, Layouts
from flashinfer_like.layout import interleave


def must_stage_output(layouts: Layouts, written: int, other: int, distance: int) -> bool:
    """Settle two arguments whose byte ranges meet.

    Returns True if the output overwrites an input and so must be computed elsewhere first, and
    False if the two can be used as they are. Raises if there is no right answer.
    """
    first, second = layouts[written], layouts[other]
    assert first is not None and second is not None
    if _share_pool(layouts, written, other, distance) or interleave(first, second, distance):
        return False
    if TENSORS[written] == "output":
        return True
    raise ValueError(
        f"{TENSORS[written]} overlaps {TENSORS[other]} in memory; they must be separate, except "
        "that output_state may be initial_state, and states chosen by slot indices may share a pool"
    )


def _share_pool(layouts: Layouts, written: int, other: int, distance: int) -> bool:
    """Whether both are slots of one pool, in a way that need not make sequences collide."""
    names = {TENSORS[written], TENSORS[other]}
    first, second = layouts[written], layouts[other]
    if first is None or second is None or not names.issubset(STATES):
        return False
    if first.dtype != second.dtype:
        return False
    pool = max(first, second, key=lambda layout: layout.shape[0])
    for size, ours, theirs in zip(
        map(min, first.shape, second.shape), first.stride, second.stride, strict=True
    ):
        if size > 1 and ours != theirs:
            return False
    indexed = layouts.state_indices or layouts.output_state_indices
    if "state_checkpoints" in names:
        indexed = indexed or layouts.checkpoint_state_indices
    elif distance == 0:
        return True
    slot_bytes = pool.stride[0] * pool.dtype.itemsize
    return indexed is not None and slot_bytes > 0 and distance % slot_bytes == 0
