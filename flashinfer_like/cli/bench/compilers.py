"""The compilers mode: kernel time when NVRTC builds the kernels, over the time when nvcc does.

A process can hold only one build of a module, so each compiler has its own. They build at the same
time, and are then timed in turn.
"""

import argparse
import contextlib
import functools
import math
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from flashinfer_like import chunk_gated_delta_rule, chunk_kda, varlen_attention
from flashinfer_like.attention_residuals import attend_blocks, merge_partial
from flashinfer_like.cli.bench import decode, processes
from flashinfer_like.cli.bench.contenders import Failures, binder
from flashinfer_like.cli.bench.options import refuse
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape, cross
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import timer_for
from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose
from flashinfer_like.reference import relative_error

Call = Callable[[], Any]

_TURNS = 3
_SAMPLES = 20_000


def _gdn(inputs: Inputs, shape: Shape, fused: bool = False, **options: Any) -> Call:
    return binder(chunk_gated_delta_rule, **options)(inputs.arguments(shape, fused=fused))


def _decode(inputs: Inputs, shape: Shape) -> Call:
    arguments = decode.arguments(inputs, shape, torch.float32)
    return functools.partial(gated_delta_rule_decode_pretranspose, **arguments)


def _kda(inputs: Inputs, shape: Shape) -> Call:
    arguments = inputs.arguments(shape)
    arguments["g"] = -0.05 * inputs.normal(*arguments["k"].shape).abs()
    return functools.partial(chunk_kda, **arguments)


def _attention(inputs: Inputs, shape: Shape) -> Call:
    given = inputs.arguments(shape)
    # The values have the most heads, so they serve as the queries.
    tensors = given["v"], given["k"], given["q"], given["cu_seqlens"]
    return functools.partial(varlen_attention, *tensors, max_seqlen=given["max_seqlen"])


def _residuals(inputs: Inputs, shape: Shape, merge: bool) -> Call:
    width = shape.value_heads * shape.head_sizes[1]
    blocks = inputs.normal(8, shape.tokens, width, dtype=torch.bfloat16)
    queries = inputs.normal(8, width, dtype=torch.bfloat16) * width**-0.5
    if merge:
        lse = inputs.normal(shape.tokens)
        return functools.partial(merge_partial, blocks[0], queries[0], blocks[1], lse)
    return functools.partial(attend_blocks, blocks, queries)


@dataclass(frozen=True)
class Case:
    name: str
    heads: str
    lengths: str
    bind: Callable[[Inputs, Shape], Call]
    head_size: int = 128

    def shape(self, device: torch.device) -> Shape:
        """The CPU, where no CUDA compiler plays a part, only tries the mode out on a few tokens."""
        (shape,) = cross([self.heads], [self.lengths])
        few = tuple(min(length, 4) for length in shape.lengths[:2])
        lengths = shape.lengths if device.type == "cuda" else few
        return replace(shape, lengths=lengths, head_sizes=(self.head_size, self.head_size))


_plain = functools.partial(_gdn, use_cp=False)
# The names give the routes of a Hopper card with 132 SMs.
CASES = (
    Case("GDN, direct", "16/32", "2048x4", _plain),
    Case("GDN, direct, fused", "16/32", "2048x4", functools.partial(_plain, fused=True)),
    Case("GDN, V split", "16/32", "4096", _plain),
    Case("GDN, CP", "2/8", "16384", functools.partial(_gdn, use_cp=True)),
    Case("GDN, no hint", "16/32", "6144+2048", functools.partial(_gdn, max_seqlen=None)),
    Case("GDN, many jobs", "16/32", "2048x16", _plain),
    Case("GDN, short jobs, fused", "16/32", "200x40", functools.partial(_plain, fused=True)),
    Case("GDN, portable", "16/32", "2048x4", functools.partial(_gdn, backend="portable")),
    Case("GDN decode", "16/32", "1x128", _decode),
    Case("KDA", "32/32", "2048x4", _kda),
    Case("attention", "8/32", "4096x2", _attention),
    Case("attention", "2/16", "4096x2", _attention, head_size=256),
    Case("residuals, attend", "16/16", "8192", functools.partial(_residuals, merge=False)),
    Case("residuals, merge", "16/16", "8192", functools.partial(_residuals, merge=True)),
)


@functools.cache
def _calls(device: torch.device) -> list[Call]:
    shapes = [case.shape(device) for case in CASES]
    return [case.bind(Inputs([s], device), s) for case, s in zip(CASES, shapes, strict=True)]


def _sample(call: Call) -> list[float]:
    result = call()
    output = (result[0] if isinstance(result, tuple) else result).flatten()
    picked: list[float] = output[:: output.numel() // _SAMPLES | 1].float().tolist()
    return picked


def _build(device: torch.device) -> list[list[float]]:
    """Makes every first call at once. Returns a sample of each output."""
    with ThreadPoolExecutor(len(CASES)) as pool:
        return list(pool.map(_sample, _calls(device)))


_timer = functools.cache(timer_for)


def _microseconds(device: torch.device, repeats: int, index: int) -> float:
    return _timer(device, repeats).measure({"call": _calls(device)[index]})["call"]


def resolve(options: argparse.Namespace) -> None:
    refuse(options, "set", "heads", "lengths", "head_size", "gates", "ours", "peers")


def run(options: argparse.Namespace, failures: Failures) -> bool:
    """Returns whether the two builds' outputs agreed."""
    device, repeats = options.device, options.repeats
    choices = {name: processes.choose(name, device) for name in processes.COMPILERS}
    print(*(f"{name}: {choice.identity}" for name, choice in choices.items()), "", sep="\n")
    rows = [("microseconds", "shape", *choices, "ratio", "difference")]
    ratios, agreed = [], True
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(choice.start()) for choice in choices.values()]
        builds = [worker.submit(_build, device) for worker in workers]
        samples = [build.result() for build in builds]
        for index, case in enumerate(CASES):
            turns = [
                [w.submit(_microseconds, device, repeats, index).result() for w in workers]
                for _ in range(_TURNS)
            ]
            nvcc, nvrtc = map(statistics.median, zip(*turns, strict=True))
            expected, found = (torch.tensor(each[index], dtype=torch.float64) for each in samples)
            difference = relative_error(found, expected)
            agreed &= difference <= AGREEMENT
            ratios.append(nvrtc / nvcc)
            cells = f"{nvcc:.1f}", f"{nvrtc:.1f}", f"{ratios[-1]:.3f}", f"{difference:.1e}"
            rows.append((case.name, str(case.shape(device)), *cells))
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"{table(rows)}\n\nNVRTC over nvcc: {mean:.3f} on average, {max(ratios):.3f} at worst.")
    if not agreed:
        print("The two builds' outputs DISAGREE.")
    return agreed
