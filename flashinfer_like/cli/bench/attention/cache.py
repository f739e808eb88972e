"""The forward pass on an engine's cache: paged keys beside contiguous ones, and few queries."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from flashinfer_like.attention import reference
from flashinfer_like.cli.bench.attention.cases import MASKS, Case, offsets_of
from flashinfer_like.cli.bench.attention.contenders import Call, bind_fa4, bind_ours
from flashinfer_like.cli.bench.attention.trial import Row, Trial, errors_against
from flashinfer_like.cli.measuring.timing import copies, reported

PEERS = ["fa4"]
_Value = TypeVar("_Value")


class Cache(NamedTuple):
    """Contiguous keys have offsets, and paged ones a table and counts."""

    k: Tensor
    v: Tensor
    offsets: Tensor | None
    table: Tensor | None = None
    counts: Tensor | None = None


def paged(cache: Cache, lengths: Sequence[int], page_size: int) -> Cache:
    """The same keys in shuffled pages. A last page ends in zeros, which FlashAttention needs."""
    used, device = [-(-length // page_size) for length in lengths], cache.k.device
    order = torch.randperm(sum(used), generator=torch.Generator().manual_seed(0)).to(device)

    def pool(rows: Tensor) -> Tensor:
        whole = [pad(x, (0, 0, 0, 0, 0, -len(x) % page_size)) for x in rows.split(list(lengths))]
        return torch.cat(whole).view(-1, page_size, *rows.shape[1:])[order.argsort()]

    table = pad_sequence(list(order.int().split(used)), batch_first=True)
    return Cache(pool(cache.k), pool(cache.v), None, table, table.new_tensor(lengths))


def _bind(name: str, case: Case, causal: bool, q: Tensor, cache: Cache) -> Call:
    offsets = offsets_of(case.query_lengths, q.device)
    shared: dict[str, Any] = {"causal": causal, "seqused_k": cache.counts}
    # Without cu_seqlens_k, our call knows on the host that the keys are the queries' own.
    if name == "fa4" or case.queries:
        shared["cu_seqlens_k"] = cache.offsets
    if name == "fa4":
        return bind_fa4(
            "flash_attn_varlen_func", q, cache.k, cache.v, window=case.window,
            cu_seqlens_q=offsets, page_table=cache.table,
            max_seqlen_q=max(case.query_lengths), max_seqlen_k=max(case.shape.lengths), **shared,
        )  # fmt: skip
    return bind_ours(
        q, cache.k, cache.v, offsets, window_size=(case.window, -1), block_table=cache.table,
        deterministic=name == "ours", **shared,
    )  # fmt: skip


def _label(name: str, page_size: int | None) -> str:
    return f"{name} on pages of {page_size}" if page_size else name


def measure(page_sizes: Sequence[int], trial: Trial, case: Case, mask: str) -> list[Row]:
    """A row for the contiguous keys, and one for each page size, all timed in turns."""
    q, k, v, offsets = trial.inputs(case)
    contiguous, causal = Cache(k, v, offsets), MASKS[mask]
    caches: dict[int | None, Cache] = {None: contiguous}
    caches |= {size: paged(contiguous, case.shape.lengths, size) for size in page_sizes}
    calls = {}
    for size, cache in caches.items():
        for name in trial.names:
            with reported(name, trial.on_error):
                calls[_label(name, size)] = _bind(name, case, causal, q, cache)
    found = {}
    if trial.with_errors:
        both = offsets_of(case.query_lengths, q.device), offsets
        wanted, _ = reference.attention(
            q, k, v, *both, causal=causal, window_size=(case.window, -1)
        )
        found = errors_against([wanted], calls, trial.on_error)
    copying = copies(case.cache_bytes() // 2, trial.device) if case.queries else {}
    times = trial.timer.measure({**calls, **copying}, trial.on_error)

    def part(figures: Mapping[str, _Value], size: int | None) -> dict[str, _Value]:
        return {x: figures[_label(x, size)] for x in trial.names if _label(x, size) in figures}

    copy_time = min((times[name] for name in copying if name in times), default=None)
    row = functools.partial(Row, case, mask, copy_time=copy_time)
    return [
        row(
            part(times, size),
            part(found, size),
            page_size=size,
            contiguous_time=times.get("ours") if size else None,
        )
        for size in caches
    ]
