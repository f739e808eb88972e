"""Measure chunk_gated_delta_rule2 and chunk_kda beside FLA, and the latter beside cuDNN, in bf16.

The defaults on a GPU are 32 heads of 128/128 and 64/128 on 1024x32, 8192 and a ragged batch. Ours
has use_cp="auto", and `plain` is the default call. `fused` has raw gates, logits and the L2 norm.
The exit status is 1 if our call fails or a peer's results differ from ours by more than 3e-2.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from flashinfer_like._core import runtime
from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.bench.contenders import Failures
from flashinfer_like.cli.bench.summary import AGREEMENT, largest_difference
from flashinfer_like.cli.measuring.inputs import GATES, Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape, cross, parse_head_sizes
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.cli.measuring.timing import device_name, reported, timer_for
from flashinfer_like.cli.names import PREFILLS
from flashinfer_like.dispatch import kda as planning

Call = Callable[[], Sequence[Tensor]]  # gives the output and the final states

RULES = {rule: PREFILLS[rule] for rule in ("gdn2", "kda")}
_LENGTHS = ["1024x32", "8192", "3001+1777+950+611+333+129+64+7"]


def arguments(rule: str, shape: Shape, device: torch.device, gates: str = "mixed") -> Arguments:
    """GDN's benchmark inputs, with each head's channels spread over its range of decay rates."""
    inputs, (key_dim, value_dim) = Inputs([shape], device), shape.head_sizes
    given, rows = inputs.arguments(shape), (shape.tokens, shape.value_heads)
    normal = inputs.normal(*rows, key_dim)
    if gates == "strong":
        given["g"] = normal.sigmoid_().mul_(-5)
    else:
        rates = 2 * torch.logspace(*GATES[gates], key_dim, device=device)
        given["g"] = torch.special.ndtr(normal).mul_(-rates)
    if rule == "gdn2":
        given["beta"] = inputs.normal(*rows, key_dim, dtype=torch.bfloat16).sigmoid_()
        given["w"] = inputs.normal(*rows, value_dim, dtype=torch.bfloat16).sigmoid_()
    return given


def bind_fla(rule: str, given: Arguments) -> Call:
    """FLA's Triton kernels on the same problem."""
    function = packages.fla_prefill(rule)
    batched = [given[name][None] for name in ("q", "k", "v", "g", "beta", "w") if name in given]
    shared = ("initial_state", "cu_seqlens", "use_qk_l2norm_in_kernel")
    options = {name: given[name] for name in shared if name in given}

    def call() -> Sequence[Tensor]:
        output, states = function(*batched, **options, output_final_state=True, state_v_first=True)
        return output.squeeze(0), states

    return call


def bind_cudnn(rule: str, given: Arguments) -> Call:
    """cuDNN's KDA on the same problem."""
    function = importlib.import_module("cudnn.linear_attention").kimi_delta_attention
    inputs = [given[name] for name in ("q", "k", "v", "g", "beta", "cu_seqlens")]
    options = {name: given[name] for name in ("initial_state", "use_qk_l2norm_in_kernel")}
    return functools.partial(function, *inputs, **options, output_final_state=True)


PEERS = {"fla": bind_fla, "cudnn": bind_cudnn}


def peers_of(rule: str, options: argparse.Namespace) -> list[str]:
    """Those that were asked for, and have the rule."""
    return [name for name in options.peers if (name, rule) != ("cudnn", "gdn2")]


def _fused(given: Arguments) -> Arguments:
    """The call of an engine, whose raw gates are in bf16."""
    g = given["g"]
    return given | {
        "g": g.neg().expm1_().log_().to(torch.bfloat16),
        "A_log": g.new_zeros(g.shape[1]),
        "dt_bias": g.new_zeros(g.shape[1:]),
        "beta": given["beta"].logit().to(torch.bfloat16),
        **dict.fromkeys(("use_gate_in_kernel", "beta_is_logit", "use_qk_l2norm_in_kernel"), True),
    }


def _bind_ours(rule: str, given: Arguments, rows: int | None = None) -> Call:
    def call() -> Sequence[Tensor]:
        with runtime.steered(pick=lambda _: rows) if rows else contextlib.nullcontext():
            RULES[rule](**given)
        return given["output"], given["output_state"]

    return call


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Those of every mode for these rules."""
    add = parser.add_argument
    add("--rules", nargs="+", choices=RULES, default=list(RULES), help="default: both")
    add("--heads", type=int, help="default: 32; CPU: 4")
    add(
        "--sharded", action="store_true", help="also a quarter of the heads, as one GPU of four has"
    )
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", nargs="+", default=["128/128", "64/128"], metavar="K/V")
    add("--gates", nargs="+", choices=[*GATES, "strong"], default=["mixed"], help="default: mixed")
    add("--l2norm", action="store_true", help="every contender normalises q and k")
    add("--peers", nargs="*", choices=PEERS, help="default: on a GPU, those installed")


def choose_shapes_and_peers(options: argparse.Namespace) -> None:
    if options.heads is not None and options.heads < 1:
        raise ValueError(f"--heads must be at least 1, got {options.heads}")
    if "cudnn" in (options.peers or ()) and "kda" not in options.rules:
        raise ValueError("--peers cudnn has no GDN-2, so it needs --rules kda")
    if options.peers is None:
        options.peers = [name for name in PEERS if options.on_gpu and packages.installed(name)]
    count = (32 if options.on_gpu else 4) if options.heads is None else options.heads
    heads = [f"{own}/{own}" for own in (count, max(count // 4, 1))[: 1 + options.sharded]]
    shapes = cross(heads, options.lengths or (_LENGTHS if options.on_gpu else ["2048"]))
    sizes = [parse_head_sizes(text) for text in options.head_size]
    options.shapes = [replace(shape, head_sizes=size) for size in sizes for shape in shapes]


def _contenders(
    rule: str, given: Arguments, options: argparse.Namespace, failures: Failures
) -> tuple[dict[str, Call], float | None]:
    """The calls that work, and the peers' largest distance from ours."""
    auto = given | {"use_cp": "auto"}
    forms = {"ours": auto, "plain": given, "fused": _fused(auto)}
    calls = {name: _bind_ours(rule, form) for name, form in forms.items()}
    if options.rows:
        allowed = planning.allowed_rows(given["v"].shape[2], runtime.describe(options.device))
        calls |= {f"{rows} rows": _bind_ours(rule, auto, rows) for rows in allowed}
    differences = []
    for name in peers_of(rule, options):
        with reported(name, failures):
            peer = PEERS[name](rule, given)
            differences.append(largest_difference([calls["ours"](), peer()]))
            calls[name] = peer
    return calls, max(differences, default=None)


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared_options(parser)
    parser.add_argument(
        "--rows", action="store_true", help="also time each split of V, to check dispatch's choice"
    )


def resolve(options: argparse.Namespace) -> None:
    choose_shapes_and_peers(options)
    if options.rows and not options.on_gpu:
        raise ValueError("--rows needs a GPU")


def run(options: argparse.Namespace, failures: Failures) -> bool:
    timer = timer_for(options.device, options.repeats)
    splits = [f"{rows} rows" for rows in planning.BLOCK_ROWS if options.rows]
    names = ["ours", "plain", "fused", *splits, *options.peers]
    lines = [("microseconds", "rule", "gates", *names, "speed-up", "difference")]
    speedups: dict[str, list[float]] = {}
    sound = True
    print(device_name(options.device), end="\n\n", flush=True)
    for rule, gates, shape in itertools.product(options.rules, options.gates, options.shapes):
        given = arguments(rule, shape, options.device, gates)
        given["use_qk_l2norm_in_kernel"] = options.l2norm
        calls, difference = _contenders(rule, given, options, failures)
        times = timer.measure(calls, failures)
        sound &= "ours" in times and (difference is None or difference <= AGREEMENT)
        best = min((times[name] for name in options.peers if name in times), default=None)
        if speedup := ratio(best, times.get("ours")):
            speedups.setdefault(f"{rule}, {gates} gates", []).append(speedup)
        cells = (cell(times.get(name), ".1f", "-") for name in names)
        verdict = (cell(speedup, ".2f", "-"), cell(difference, ".1e", "-"))
        lines.append((str(shape), rule, gates, *cells, *verdict))
    print(table(lines))
    print_speedups(speedups)
    return sound


def print_speedups(speedups: dict[str, list[float]]) -> None:
    for case, ratios in speedups.items():
        mean = f"{statistics.geometric_mean(ratios):.2f}x (geomean of {len(ratios)})"
        print(f"{case}, speed over the best peer: {mean}, worst {min(ratios):.2f}x")
