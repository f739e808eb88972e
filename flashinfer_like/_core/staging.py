"""Which tensors a kernel cannot use where they lie, so that a staging copy takes their place."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import torch

from flashinfer_like._core.layout import TMA_ALIGNMENT, Layout, interleave
from flashinfer_like._core.signature import Signature, Tensor

Layouts = Mapping[str, Layout]


def is_unsuitable(tensor: Tensor, layout: Layout, first: torch.dtype, cuda: bool) -> bool:
    """Whether the kernels cannot take these strides or this dtype."""
    converted = tensor.dtypes.converted
    if layout.dtype != first and str(layout.dtype).removeprefix("torch.") in converted:
        return True
    if cuda and tensor.short_steps and not layout.has_32_bit_steps():
        return True
    return tensor.rows and not (layout.suits_tma() if cuda else layout.has_dense_rows())


def misplaced(
    signature: Signature, layouts: Layouts, tensors: Sequence[Any], cuda: bool
) -> set[int]:
    """The tensors that are misaligned, and the outputs that would overwrite an input.

    Raises if a written pool overlaps another argument: a copy of a pool would cost too much.
    """
    given = [
        (index, declared, tensor.data_ptr(), span)
        for index, (declared, tensor) in enumerate(zip(signature.tensors, tensors, strict=True))
        if tensor is not None and (span := layouts[declared.name].span())
    ]
    found = {index for index, x, start, _ in given if cuda and x.rows and start % TMA_ALIGNMENT}
    for (index, x, start, span), (position, y, other, other_span) in permutations(given, 2):
        # Of two written tensors, the later one answers for the pair.
        if not x.written or (y.written and position > index):
            continue
        if not -other_span < (distance := other - start) < span:
            continue
        if interleave(layouts[x.name], layouts[y.name], distance):
            continue
        if not x.slots:
            found.add(index)
        elif not _share_pool(signature, layouts, x, y, distance):
            raise ValueError(
                f"{x.label} overlaps {y.label} in memory; they must be separate, except that a "
                "state may be updated in place, and states chosen by slot indices may share a pool"
            )
    return found


def _share_pool(
    signature: Signature, layouts: Layouts, x: Tensor, y: Tensor, distance: int
) -> bool:
    """Whether both are slots of one pool, in a way that need not make sequences collide."""
    first, second = layouts[x.name], layouts[y.name]
    if not y.slots or first.dtype != second.dtype or len(first.shape) != len(second.shape):
        return False
    axes = zip(map(min, first.shape, second.shape), first.stride, second.stride, strict=True)
    if any(size > 1 and ours != theirs for size, ours, theirs in axes):
        return False
    if distance == 0 and x.packed and y.packed:
        return True
    states = (x, y, *(tensor for tensor in signature.tensors if tensor.packed))
    indexed = any(name in layouts for state in states for name in state.slots)
    pool = max(first, second, key=lambda layout: layout.shape[0])
    slot_bytes = pool.stride[0] * pool.dtype.itemsize
    return indexed and slot_bytes > 0 and distance % slot_bytes == 0
