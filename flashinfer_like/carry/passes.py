"""The two steps as functions."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.op import Op
from flashinfer_like.carry import signatures
from flashinfer_like.dispatch.carry import MAX_TOKENS, CarryPlan, plan_carry


class Slice(NamedTuple):
    """Where a rank's tokens lie among all the sequences."""

    # For the rank's own call. Before the N sequences it has all but the last piece of a covered
    # slice, which are empty in any other.
    offsets: Tensor  # [pieces + N], within the slice
    has_state: Tensor  # It comes in, or it starts here from a state of the caller's.
    # [N] each. An empty sequence starts and ends on one rank.
    comes_in: Tensor
    goes_out: Tensor
    ends: Tensor
    has_tokens: Tensor  # on any rank
    covered: Tensor  # [ranks]: one sequence comes in and goes out there
    # The offsets of pieces: of the sequence that goes out, of a covered slice, and of the sequence
    # that comes in. Unless the slice is covered, only the last piece has tokens.
    tail: Tensor
    whole: Tensor
    head: Tensor
    # [1] each.
    incoming: Tensor  # the index of the sequence that comes in, or 0
    seen: Tensor  # its tokens on earlier ranks
    slot: Tensor  # the index of the one that goes out, if it has a state of the caller's; else -1


def _plan(name: str, call: Call, sizes: Sizes, *hints: object) -> CarryPlan:
    return plan_carry(name, call.device)


def _check_slice(call: Call) -> signatures.LocateScalars:
    scalars = signatures.LocateScalars(**call.options)
    if (total := scalars.tokens * call.sizes["ranks"]) > MAX_TOKENS:
        raise ValueError(f"the ranks have {total} tokens in all; up to {MAX_TOKENS} are supported")
    return scalars


_LOCATE = Op(signatures.LOCATE, check=_check_slice, plan=partial(_plan, "locate"))
_FOLD, _COMPOSE, _TRACE = (
    Op(x, check=lambda call: signatures.FoldScalars(**call.options), plan=partial(_plan, "fold"))
    for x in (signatures.FOLD, signatures.COMPOSE, signatures.TRACE)
)


def locate(
    rows: Tensor, rank: int, ranks: int, pieces: int,
    cu_seqlens: Tensor | None, has_initial_state: Tensor | None, has_states: bool,
) -> Slice:  # fmt: skip
    """`rows` are the rank's tokens, and the offsets count those of all ranks."""
    tokens, device = rows.shape[0], rows.device
    if cu_seqlens is None:
        cu_seqlens = torch.arange(2, device=device) * (tokens * ranks)
    counts = torch.empty(0, ranks, pieces + 1, dtype=torch.float32, device=device)
    tensors = (counts, cu_seqlens, has_initial_state, None, None, None, None, None)
    offsets, roles, covered, cuts, notes = _LOCATE.run(tensors, (tokens, rank, has_states))[3:]
    by_sequence = roles[1:, pieces - 1 :].unbind()
    return Slice._make((offsets, roles[0], *by_sequence, covered, *cuts.unbind(), *notes.chunk(3)))


def compose(sums: Tensor, transitions: Tensor, reverse: bool) -> Tensor:
    """One map for a chain of maps S -> S M + N: [heads, V + K, K], with N above M."""
    tensors = (sums, transitions, None, None, None)
    composed: Tensor = _COMPOSE.run(tensors, (sums.shape[0], reverse))[-1]
    return composed[0]


def trace(sums: Tensor, transitions: Tensor, start: Tensor, reverse: bool) -> Tensor:
    """The state that enters each map of a chain, when `start` enters the chain."""
    if sums.shape[0] == 1:
        return start[None]
    tensors = (sums, transitions, None, start, None)
    states: Tensor = _TRACE.run(tensors, (sums.shape[0] - 1, reverse))[-1]
    return states


def fold(maps: Tensor, linked: Tensor, rank: int, reverse: bool) -> Tensor:
    """What the maps before this rank's make of zeros, or in reverse those after it.

    One that is not `linked` starts from zeros too. It takes all the maps, or a compiler might drop
    the collective on a rank that needs none.
    """
    ranks, _, rows, size = maps.shape
    tensors = (*maps.split([rows - size, size], 2), linked, None, None)
    state: Tensor = _FOLD.run(tensors, (ranks - 1 - rank if reverse else rank, reverse))[-1]
    return state[0]
