"""Check mode: the ranks compare their calls, and all raise if any has a mistake."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from flashinfer_like._core.boundary import is_traced
from flashinfer_like._core.debug_checks import read_offsets
from flashinfer_like.distributed._calls import Given
from flashinfer_like.distributed._ranks import Ranks
from flashinfer_like.jit.settings import check_mode

_BY_VALUE = ("cu_seqlens", "has_initial_state")
_HINTS = ("max_seqlen", "cu_seqlens_cpu")


def check_together(
    given: Given, ranks: Ranks, rehearse: Callable[[], object], own_offsets: bool
) -> None:
    """`rehearse` makes this rank's call with no collective, and writes nothing of the caller's.

    With `own_offsets`, each rank has only the offsets of the sequences that it touches.
    """
    if is_traced() or not check_mode():
        return
    rows = next(iter(given.values()))
    if getattr(rows, "is_cuda", False) and torch.cuda.is_current_stream_capturing():
        return
    skipped = (*_HINTS, *["cu_seqlens"] * own_offsets)
    call, mistake = {}, None
    try:
        rehearse()
        read_offsets("cu_seqlens", given["cu_seqlens"], len(rows) * ranks.size)
        call = {name: _describe(name, x) for name, x in given.items() if name not in skipped}
    except (TypeError, ValueError) as error:
        mistake = type(error), str(error)
    reports: list[Any] = [None] * ranks.size
    dist.all_gather_object(reports, (call, mistake), group=ranks.group)

    for rank, (_, mistake) in enumerate(reports):
        if mistake:
            raise mistake[0](f"on rank {rank}, {mistake[1]}")
    for rank, (call, _) in enumerate(reports):
        for name, first in reports[0][0].items():
            if call.get(name) != first:
                raise ValueError(
                    f"{name} is {first!s:.80} on rank 0, and {call.get(name)!s:.80} on rank "
                    f"{rank}; the ranks must agree"
                )


def _describe(name: str, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if name in _BY_VALUE or value.ndim == 0:
        return value.tolist()
    tracked = value.requires_grad and torch.is_grad_enabled()
    return f"{list(value.shape)} in {value.dtype}" + " with a gradient" * tracked
