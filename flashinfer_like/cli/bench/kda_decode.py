"""Measure recurrent_kda beside FlashInfer and FLA, on a pool, with raw gates in bf16.

Each token's state goes to a slot of its own. `copy` reads and writes one state for each sequence.
`fla-kv` is FLA on a pool of [K, V] states, its default layout. The speed-up is over the best peer.
The exit status is 1 if our call fails or a peer's results differ from ours by more than 3e-2.
"""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any

import torch

from flashinfer_like import recurrent_kda
from flashinfer_like.cli.bench import decode, packages
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT
from flashinfer_like.cli.measuring.inputs import STATE_DTYPES, Arguments
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import device_name, timer_for

_SIZE = 128


def arguments(
    sequences: int, tokens: int, heads: int, state: torch.dtype, device: torch.device
) -> Arguments:
    """The same values at each call, in new tensors."""
    normal = functools.partial(
        torch.randn, device=device, generator=torch.Generator(device).manual_seed(0)
    )
    q, k, v, g = normal(4, sequences, tokens, heads, _SIZE).bfloat16()
    slots = torch.arange(sequences * tokens, device=device).int().view(sequences, tokens)
    return {
        "q": q,
        "k": k,
        "v": v,
        "g": g,
        "beta": normal(sequences, tokens, heads).bfloat16(),
        "A_log": normal(heads),
        "dt_bias": normal(heads * _SIZE),
        "initial_state": normal(sequences * tokens, heads, _SIZE, _SIZE).to(state),
        "ssm_state_indices": slots if tokens > 1 else slots[:, 0],
        "num_spec_tokens": tokens - 1 or None,
        "output": torch.empty_like(v),
        **dict.fromkeys(("use_gate_in_kernel", "beta_is_logit", "output_final_state"), True),
    }


def _flashinfer(given: Arguments) -> Callable[[], Any]:
    """Packed. Without `cu_seqlens` it would gather and scatter the pool, or build the offsets."""
    step, v = importlib.import_module("flashinfer.kda").recurrent_kda, given["v"]
    sequences, tokens = v.shape[:2]
    rows = {x: given[x].flatten(0, 1)[None] for x in ("q", "k", "v", "g", "beta", "output")}
    offsets = torch.arange(sequences + 1, dtype=torch.int32, device=v.device) * tokens
    packed = given | rows | {"cu_seqlens": offsets}

    def call() -> Any:
        output, pool = step(**packed)
        return output.view_as(v), pool

    return call


def _fla(given: Arguments, v_first: bool) -> Callable[[], Any]:
    """Its inner function, as the public one takes no pool. Each layout has a tiling of its own."""
    step = importlib.import_module("fla.ops.kda.fused_recurrent").fused_recurrent_kda_fwd
    same = "q", "k", "v", "g", "beta", "A_log", "dt_bias", "ssm_state_indices", "use_gate_in_kernel"
    keywords = {name: given[name] for name in same} | {
        "initial_state": given["initial_state"],
        "out": given["output"],
        "state_v_first": v_first,
        "use_qk_l2norm_in_kernel": True,
        "use_beta_sigmoid_in_kernel": True,
    }
    if not v_first:
        keywords["initial_state"] = given["initial_state"].mT.contiguous()

    def call() -> Any:
        output, pool = step(**keywords)
        return output, pool if v_first else pool.mT

    return call


PEERS: dict[str, decode.Binder] = {
    "flashinfer": _flashinfer,
    "fla": functools.partial(_fla, v_first=True),
    "fla-kv": functools.partial(_fla, v_first=False),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--heads", type=int, default=32, help="default: 32")
    add("--sequences", type=int, nargs="+", default=[1, 16, 64, 256], help="default: 1 16 64 256")
    add("--tokens", type=int, nargs="+", default=[1, 4], help="of a sequence; default: 1 4")
    add("--peers", nargs="*", choices=PEERS, help="default: on a GPU, those installed")


def resolve(options: argparse.Namespace) -> None:
    if min(options.heads, *options.sequences, *options.tokens) < 1:
        raise ValueError("--heads, --sequences and --tokens must be at least 1")
    if options.peers is None:
        installed = (name for name in PEERS if packages.installed(name.removesuffix("-kv")))
        options.peers = list(installed) if options.on_gpu else []


def run(options: argparse.Namespace, failures: Failures) -> bool:
    device = options.device
    timer, sound = timer_for(device, options.repeats), True
    steps = {"ours": decode.as_given(recurrent_kda)} | {name: PEERS[name] for name in options.peers}
    lines = [("microseconds", "pool", *steps, "copy", "speed-up", "difference")]
    for state, tokens, count in itertools.product(STATE_DTYPES, options.tokens, options.sequences):
        make = functools.partial(
            arguments, count, tokens, options.heads, STATE_DTYPES[state], device
        )
        times, difference = decode.measure(steps, make, timer, failures)
        sound &= "ours" in times and difference <= AGREEMENT
        best = min((times[name] for name in options.peers if name in times), default=None)
        cells = (cell(times.get(name), ".1f", "-") for name in (*steps, "copy"))
        speedup = cell(ratio(best, times.get("ours")), ".2f", "-")
        lines.append((f"{tokens}x{count}", state, *cells, speedup, f"{difference:.1e}"))
    print(device_name(device), table(lines), sep="\n\n")
    return sound
