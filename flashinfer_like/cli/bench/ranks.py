"""Measure the compute of the middle rank of one long sequence, alone on one device.

The process group is torch's stand-in, whose collectives only copy the rank's own part. The times
include those copies, and `gathers` has them alone. `plain` is the call of one process on the same
slice. FLA runs the same rank by its cp_context. The exit status is 1 if our call fails or FLA's
tensors differ from ours by more than 3e-2.
"""

import argparse
import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import flashinfer_like
from flashinfer_like import distributed
from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT, largest_difference
from flashinfer_like.cli.bench.training import peak_bytes
from flashinfer_like.cli.measuring.inputs import GATES, Inputs
from flashinfer_like.cli.measuring.shapes import cross
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import device_name, reported, timer_for
from flashinfer_like.distributed._ranks import ranks_of
from flashinfer_like.residuals.reference import with_gradients

Function = Callable[..., Any]  # of q, k, v, log gates and beta
_COLUMNS = ("ranks", "contender", "forward", "both", "both / plain", "peak MiB", "difference")


@contextlib.contextmanager
def middle_rank(ranks: int) -> Iterator[None]:
    store = importlib.import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    dist.init_process_group("fake", store=store, rank=ranks // 2, world_size=ranks)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _ours(offsets: Tensor) -> Function:
    return functools.partial(
        distributed.chunk_gated_delta_rule, cu_seqlens=offsets, gate_domain="log"
    )


def _fla(offsets: Tensor) -> Function:
    prefill = packages.fla_prefill("gated_delta_rule")
    context = importlib.import_module("fla.ops.cp").build_cp_context(offsets, dist.group.WORLD)
    return lambda *rows: prefill(*(x[None] for x in rows), cp_context=context)[0].squeeze(0)


PEERS = {"fla": _fla}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ranks", nargs="+", type=int, default=[8], help="sizes of the group; default: 8")
    add("--tokens", type=int, default=16384, help="of each rank; default: 16384")
    add("--heads", default="16/32", metavar="KEY/VALUE", help="default: 16/32")
    add("--gates", choices=GATES, default="none", help="default: none, for no decay")
    add("--peers", nargs="*", choices=PEERS, default=[])


def resolve(options: argparse.Namespace) -> None:
    if min(*options.ranks, options.tokens) < 1:
        raise ValueError("--ranks and --tokens must be at least 1")
    (options.shape,) = cross([options.heads], [str(options.tokens)])


def _measure(options: argparse.Namespace, ranks: int, failures: Failures) -> tuple[list[Any], bool]:
    inputs, device = Inputs([options.shape], options.device), options.device
    given = inputs.arguments(options.shape, options.gates)
    rows = [given["q"], given["k"], given["v"], given["g"].log(), given["beta"]]
    grads = [inputs.normal(*given["output"].shape, dtype=given["output"].dtype)]
    offsets = torch.tensor([0, ranks * options.tokens], dtype=torch.int32, device=device)
    plain = functools.partial(flashinfer_like.chunk_gated_delta_rule, gate_domain="log")
    makers: dict[str, Callable[[Tensor], Function]] = {"plain": lambda _: plain, "ours": _ours}
    makers |= {name: PEERS[name] for name in options.peers}

    calls: dict[str, Callable[[], object]] = {}
    ours: list[Tensor] = []
    peaks, differences = {}, {}
    for name, make in makers.items():
        with reported(name, failures):
            function = make(offsets)
            both = functools.partial(with_gradients, function, rows, grads)
            found = both()
            ours = found if name == "ours" else ours
            differences[name] = largest_difference([ours, found]) if name in PEERS else None
            peaks[name] = peak_bytes(both, device)
            calls |= {f"{name} forward": functools.partial(function, *rows), name: both}
    heads, size = given["output"].shape[1:]
    gather = functools.partial(ranks_of(None).gather, given["g"].new_zeros(heads, 2 * size, size))
    calls |= {"gathers forward": gather, "gathers": lambda: (gather(), gather())}
    times = timer_for(device, options.repeats).measure(calls, failures)
    lines = [
        (
            str(ranks), name, cell(times.get(f"{name} forward"), ".1f", "-"), f"{times[name]:.1f}",
            cell(ratio(times[name], times.get("plain")), ".3f", "-"),
            cell(ratio(peaks.get(name), 2**20), ".0f", "-"),
            cell(differences.get(name), ".1e", "-"),
        )
        for name in (*makers, "gathers")
        if name in times
    ]  # fmt: skip
    agreed = all(x is None or x <= AGREEMENT for x in differences.values())
    return lines, agreed and "ours" in times


def run(options: argparse.Namespace, failures: Failures) -> bool:
    print(f"{device_name(options.device)}, in microseconds\n", flush=True)
    lines, sound = [_COLUMNS], True
    for ranks in options.ranks:
        with middle_rank(ranks):
            more, agreed = _measure(options, ranks, failures)
        lines, sound = lines + more, sound and agreed
    print(table(lines))
    return sound
