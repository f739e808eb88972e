"""The `explain` command."""

import argparse
import re
from typing import Any

from flashinfer_like import tuning_file
from flashinfer_like.cli import cards
from flashinfer_like.dispatch import Device, PrefillPlan, PrefillShape, UseCp, plan_prefill
from flashinfer_like.dispatch.cuts import likely_longest
from flashinfer_like.dispatch.gdn.winners import rule_for
from flashinfer_like.dispatch.kda import plan_kda
from flashinfer_like.dispatch.tuning import TABLES
from flashinfer_like.dispatch.winners import tuning_key

HELP = "Print the route, stages, grids and workspace for a shape. Needs no GPU."
_USE_CP: dict[str, UseCp] = {"auto": "auto", "true": True, "false": False}
# Bytes per state element, read plus written.
_STATE_BYTES = {"fp32": 8, "bf16": 4, "fp16": 4, "fp8": 2, "none": 0}


class _Given(argparse.Action):
    """Also keeps the value in `given`, which tells it from an equal default."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: Any = None) -> None:
        setattr(options, self.dest, value)
        options.given = options.given | {self.dest: value}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(given={})
    add = parser.add_argument
    add(
        "lengths",
        type=_lengths,
        nargs="?",
        default="8192",
        help="4096x2 is two sequences of 4096; 7000+37x32 is one of 7000 and 32 of 37 "
        "(default: %(default)s)",
    )
    for flag, default, meaning, how in (
        ("--rule", "gdn", "which delta rule", {"choices": ("gdn", "kda", "gdn2")}),
        ("--heads", "16/32", "key/value or query/key/value heads", {"type": _heads}),
        ("--head-size", "128", "one size, or key/value sizes", {"type": _head_sizes}),
        ("--dtype", "bf16", "of q, k and v", {"choices": ("bf16", "fp16", "fp32")}),
        ("--state", "fp32", "dtype of the initial and final state", {"choices": _STATE_BYTES}),
        ("--arch", "sm_90a", "a CUDA architecture, or cpu", {"action": _Given}),
        (
            "--processors",
            132,
            "SMs, as on an H100, or CPU threads",
            {"type": int, "action": _Given},
        ),
        ("--backend", "auto", "which CUDA kernel", {"choices": ("auto", "portable")}),
        ("--use-cp", "auto", "context parallelism", {"choices": _USE_CP, "type": str.lower}),
    ):
        add(flag, default=default, help=f"{meaning} (default: {default})", **how)
    add(
        "--card",
        default="",
        type=str.strip,
        help="such as 'NVIDIA H200', to use its architecture, SMs, figures and tuning",
    )
    hints = parser.add_mutually_exclusive_group().add_argument
    hints("--max-seqlen", type=int, help="the caller's hint (default: the longest length)")
    hints("--no-hint", action="store_true", help="as with neither max_seqlen nor cu_seqlens_cpu")
    add("--cp-chunk-len", type=int, help="cut sequences at the multiples of this")
    add("--batch-invariant", action="store_true", help="as with batch_invariant=True")


def run(options: argparse.Namespace) -> int:
    if options.rule != "gdn" and options.backend != "auto":
        raise argparse.ArgumentTypeError(f"--rule {options.rule} has no choice of --backend")
    cards.check_spelling(options.arch, TABLES)
    shape = _shape(options)
    try:
        device = Device(options.arch, options.processors)
        if options.card:
            hardware = options.given.get("arch"), options.given.get("processors")
            device = cards.describe(options.card, *hardware, tuning_file.load())
        route = (_USE_CP[options.use_cp], options.cp_chunk_len, options.batch_invariant)
        rule = options.rule
        if rule == "gdn":
            plan = plan_prefill(shape, device, *route, options.backend)
            rule = rule_for(shape, device, options.backend)
        else:
            plan = plan_kda(shape, device, options.rule == "gdn2", *route)
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    print_plan(shape, device, plan, rule)
    return 0


def _shape(options: argparse.Namespace) -> PrefillShape:
    """What a call with these arguments hands to its planner."""
    groups = options.lengths
    tokens, sequences = sum(n * count for n, count in groups), sum(count for _, count in groups)
    hint = max(length for length, _ in groups) if options.max_seqlen is None else options.max_seqlen
    if options.no_hint:
        hint = tokens if options.rule == "gdn" else likely_longest(tokens, sequences)
    sizes: tuple[int, int, int, int, int] = (*options.heads, *options.head_size)
    longest, state_bytes = min(max(hint, 1), tokens), _STATE_BYTES[options.state]
    return PrefillShape(tokens, sequences, longest, *sizes, options.dtype, state_bytes)


def _source(shape: PrefillShape, device: Device, plan: PrefillPlan, rule: str) -> str:
    """Where the plan came from and, if not from the tuning file, why not."""
    if device.arch == "cpu":
        return "the CPU's only route"
    path, key = tuning_file.location(), tuning_key(shape, device, rule)
    bucket = "tokens {}, sequences {}, longest {}".format(*key.bucket)
    if plan.tuned:
        return f"the tuned entry for {bucket}, in {path}"
    if not tuning_file.is_expected():
        reason = "there is no tuning file"
    elif not device.card:
        reason = f"{path} is read only with --card"
    elif device.winners is None:
        reason = f"{path} cannot be used"
    elif key in device.winners.entries:
        reason = f"this call's options or sizes rule out its entry in {path}"
    elif names := sorted({known.card for known in device.winners.entries}):
        wanted = f"this geometry with {bucket}"
        if key.card not in names:
            wanted = f"this card, only for {', '.join(map(repr, names))}"
        reason = f"{path} has no entry for {wanted}"
    else:
        reason = f"{path} has no entries"
    return f"the cost model; {reason}"


def print_plan(shape: PrefillShape, device: Device, plan: PrefillPlan, rule: str = "gdn") -> None:
    unit = "threads" if device.arch == "cpu" else "SMs"
    card = f" ({device.card})" if device.card else ""
    print(f"device     {device.arch}, {device.processors} {unit}{card}")
    counts = f"tokens {shape.tokens}, sequences {shape.sequences}"
    print(f"batch      {counts}, longest {shape.max_seqlen}")
    heads = f"{shape.q_heads}/{shape.k_heads}/{shape.v_heads}"
    print(f"heads      q/k/v {heads}, size {shape.key_dim}/{shape.value_dim}, {shape.dtype}")
    print(f"route      {plan.route} ({plan.module}, variant {plan.variant})")
    print(f"source     {_source(shape, device, plan, rule)}")
    width = max((len(stage.name) for stage in plan.stages), default=0)
    for stage in plan.stages:
        grid = " x ".join(map(str, stage.grid))
        launch = f"launch {stage.launch}, grid {grid}, {stage.threads} threads"
        print(f"stage      {stage.name:{width}}  {launch}")
    print(f"workspace  {plan.workspace_bytes} bytes ({plan.workspace_bytes / 2**20:.1f} MiB)")


def _lengths(text: str) -> list[tuple[int, int]]:
    """(length, count) pairs."""
    matches = [re.fullmatch(r"(\d+)(?:x([1-9]\d*))?", term) for term in text.split("+")]
    if not all(matches):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 8192, 4096x2 or 7000+37x32")
    return [(int(match[1]), int(match[2] or 1)) for match in matches if match]


def _heads(text: str) -> list[int]:
    return _numbers(text, 3, "32, 16/32 or 32/8/8")


def _head_sizes(text: str) -> list[int]:
    return _numbers(text, 2, "128 or 96/192")


def _numbers(text: str, count: int, examples: str) -> list[int]:
    """`count` numbers between slashes. Where fewer are given, the first one repeats."""
    parts = text.split("/")
    if len(parts) > count or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not like {examples}")
    return [int(part) for part in parts[:1] * (count - len(parts)) + parts]
