"""Measure varlen_attention beside torch's attention kernels, causal and not.

The default shapes on a GPU are 4 x 8192 at 4/16 heads of 128 and at 16/16 of 64, 8192 at 2/16 of
256, and a ragged batch. Only FlexAttention takes a ragged batch. Errors are relative L2 distances
from float64, and the exit status is 1 if our call fails or any contender's is above 3e-2.
"""

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flashinfer_like import varlen_attention
from flashinfer_like.attention import reference
from flashinfer_like.reference import relative_error

from .contenders import Failures
from .results import cell, ratio
from .shapes import Shape, cross
from .summary import AGREEMENT, table
from .timing import OnError, device_name, reported, timer_for

Call = Callable[
    [], Tensor
]  # gives [tokens, heads, size], or that with the tokens split by sequence
Inputs = tuple[Tensor, Tensor, Tensor, Tensor]  # q, k, v and the offsets

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
MASKS = {"causal": True, "full": False}


@dataclass(frozen=True)
class Case:
    shape: Shape
    head_size: int

    def __str__(self) -> str:
        return f"{self.shape} of {self.head_size}"

    def flops(self, causal: bool) -> int:
        pairs = sum(n * (n + 1) // 2 if causal else n * n for n in self.shape.lengths)
        return 4 * pairs * self.shape.value_heads * self.head_size

    def inputs(self, device: torch.device, dtype: torch.dtype = torch.bfloat16) -> Inputs:
        shape, generator = self.shape, torch.Generator(device).manual_seed(0)
        q, k, v = (
            torch.randn(shape.tokens, heads, self.head_size, generator=generator, device=device)
            for heads in (shape.value_heads, shape.key_heads, shape.key_heads)
        )
        offsets = torch.tensor([0, *itertools.accumulate(shape.lengths)], device=device)
        return q.to(dtype), k.to(dtype), v.to(dtype), offsets.int()


def _cases(heads: Iterable[str], lengths: Iterable[str], sizes: Sequence[int]) -> list[Case]:
    return [Case(shape, size) for shape in cross(heads, lengths) for size in sizes]


CASES = [
    *_cases(["4/16"], ["8192x4"], [128]),
    *_cases(["16/16"], ["8192x4"], [64]),
    *_cases(["2/16"], ["8192"], [256]),
    *_cases(["4/16"], ["611+7000+64+3001+129+1777+7+950+333"], [128]),
]


def _ours(inputs: Inputs, lengths: Sequence[int], causal: bool) -> Call:
    output = torch.empty_like(inputs[0])
    return lambda: varlen_attention(*inputs, causal=causal, output=output)


def _batched(inputs: Inputs, sequences: int) -> list[Tensor]:
    """Views as [sequences, heads, tokens, size]."""
    return [rows.unflatten(0, (sequences, -1)).transpose(1, 2) for rows in inputs[:3]]


def _sdpa(backend: SDPBackend, inputs: Inputs, lengths: Sequence[int], causal: bool) -> Call | None:
    if len(set(lengths)) > 1:
        return None
    q, k, v = _batched(inputs, len(lengths))

    def call() -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape != k.shape
            ).transpose(1, 2)

    return call


def _flex(inputs: Inputs, lengths: Sequence[int], causal: bool) -> Call:
    from torch.nn.attention import flex_attention as flex

    ragged = len(set(lengths)) > 1
    q, k, v = _batched(inputs, 1 if ragged else len(lengths))
    documents = torch.repeat_interleave(inputs[3].diff())

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        if not ragged:
            return query >= key
        together = documents[query] == documents[key]
        return together & (query >= key) if causal else together

    mask = None
    if causal or ragged:
        mask = flex.create_block_mask(sees, None, None, q.shape[2], k.shape[2], device=q.device)
    # Each shape gets kernels of its own, and past a few torch would stop compiling.
    torch.compiler.reset()
    compiled: Callable[..., Tensor] = torch.compile(flex.flex_attention, dynamic=False)
    return lambda: compiled(q, k, v, block_mask=mask, enable_gqa=q.shape != k.shape).transpose(1, 2)


# Each gives None for a batch that it does not take.
CONTENDERS: dict[str, Callable[[Inputs, Sequence[int], bool], Call | None]] = {
    "ours": _ours,
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "flex": _flex,
    "flash": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION),
}


def prepare(
    names: Iterable[str], inputs: Inputs, lengths: Sequence[int], causal: bool, on_error: OnError
) -> dict[str, Call]:
    """The calls of the contenders that take this batch."""
    calls = {}
    for name in names:
        with reported(name, on_error):
            if call := CONTENDERS[name](inputs, lengths, causal):
                calls[name] = call
    return calls


def errors(
    calls: dict[str, Call], inputs: Inputs, causal: bool, on_error: OnError
) -> dict[str, float]:
    """The error of each call that works."""
    wanted, _ = reference.attention(*inputs, causal=causal)
    found = {}
    for name, call in calls.items():
        with reported(name, on_error):
            found[name] = relative_error(call().reshape(wanted.shape), wanted)
    return found


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench.py attention",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--heads", nargs="+", metavar="KV/QUERY", help="default: 4/16")
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", nargs="+", type=int, help="default: 128")
    add("--masks", nargs="+", choices=MASKS, default=list(MASKS), help="default: both")
    add("--dtype", choices=DTYPES, default="bf16")
    add("--peers", nargs="*", choices=list(CONTENDERS)[1:], help="default: cudnn flex; CPU: flash")
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--device", choices=("cuda", "cpu"), help="default: cuda where there is a GPU")
    options = parser.parse_args(argv)
    if min([options.repeats, *(options.head_size or ())]) < 1:
        parser.error("--repeats and --head-size must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch finds none")
    on_gpu = options.device != "cpu" and torch.cuda.is_available()
    options.device = torch.device("cuda" if on_gpu else "cpu")
    if options.peers is None:
        options.peers = ["cudnn", "flex"] if on_gpu else ["flash"]
    options.cases = CASES
    if options.heads or options.lengths or options.head_size or not on_gpu:
        lengths = options.lengths or ["8192" if on_gpu else "2048"]
        try:
            options.cases = _cases(options.heads or ["4/16"], lengths, options.head_size or [128])
        except ValueError as error:
            parser.error(str(error))
    return options


def main(argv: Sequence[str]) -> int:
    options = _parse(argv)
    device, peers = options.device, list(dict.fromkeys(options.peers))
    print(device_name(device), end="\n\n", flush=True)
    repeats = options.repeats
    timer = timer_for(device, repeats)
    names, failures = ["ours", *peers], Failures()
    rows = [("microseconds", "mask", *names, "our TFLOP/s", *(f"{name} error" for name in names))]
    speedups: dict[str, list[float]] = {peer: [] for peer in peers}
    sound = True
    for case, mask in itertools.product(options.cases, options.masks):
        inputs, causal = case.inputs(device, DTYPES[options.dtype]), MASKS[mask]
        calls = prepare(names, inputs, case.shape.lengths, causal, failures)
        found = errors(calls, inputs, causal, failures)
        times = timer.measure({name: calls[name] for name in found}, failures)
        sound &= "ours" in times and all(error <= AGREEMENT for error in found.values())
        for peer in peers:
            if speedup := ratio(times.get(peer), times.get("ours")):
                speedups[peer].append(speedup)
        rate = cell(ratio(case.flops(causal) / 1e6, times.get("ours")), ".3g", "-")
        time_cells = (cell(times.get(name), ".1f", "-") for name in names)
        error_cells = (cell(found.get(name), ".3e", "-") for name in names)
        rows.append((str(case), mask, *time_cells, rate, *error_cells))
    print(table(rows))
    for peer, ratios in speedups.items():
        if ratios:
            mean = f"{statistics.geometric_mean(ratios):.3f}x (geomean of {len(ratios)})"
            print(f"Speed over {peer}: {mean}, worst {min(ratios):.3f}x")
    return int(not sound)
