"""Check mode: the mistakes in attention's offsets, key counts and pages."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch

from flashinfer_like._core.call import Call
from flashinfer_like._core.debug_checks import read_offsets


def check_contents(call: Call, tensors: Mapping[str, Any], _: object) -> None:
    q_offsets = read_offsets("cu_seqlens_q", tensors["cu_seqlens_q"], len(tensors["q"]))
    table, pages = tensors["block_table"], tensors["k_pages"]
    if table is None:
        k_offsets = read_offsets("cu_seqlens_k", tensors["cu_seqlens_k"], len(tensors["k"]))
        room = [end - begin for begin, end in pairwise(k_offsets)]
    else:
        room = [table.shape[1] * pages.shape[1]] * len(table)
    if tensors["seqused_k"] is None:
        return
    counts = tensors["seqused_k"].tolist()
    for index, (count, most) in enumerate(zip(counts, room, strict=True)):
        if not 0 <= count <= most:
            raise ValueError(
                f"seqused_k[{index}] is {count}; it must lie between 0 and the {most} keys that "
                f"{'k' if table is None else 'block_table'} has for that sequence"
            )
    if table is not None:
        _check_pages(table, len(pages), pages.shape[1], q_offsets, counts, call.scalars[1])


def _check_pages(
    table: torch.Tensor, pages: int, size: int, q_offsets: list[int], counts: list[int], before: int
) -> None:
    """Only the entries for keys that some query sees must name a page."""
    entries = table.cpu().long()
    queries = entries.new_tensor(q_offsets).diff()[:, None]
    keys, starts = (
        entries.new_tensor(counts)[:, None],
        size * torch.arange(table.shape[1], device="cpu"),
    )
    seen = (queries > 0) & (starts < keys) & (starts + size > keys - queries - before)
    for row, column in (seen & ((entries < 0) | (entries >= pages))).nonzero()[:1].tolist():
        raise ValueError(
            f"block_table[{row}, {column}] is {int(entries[row, column])}; it must name one of "
            f"k's {pages} pages"
        )
