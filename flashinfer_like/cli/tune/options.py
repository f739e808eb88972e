"""The tuner's command line."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from flashinfer_like import tuning_file
from flashinfer_like.cli.measuring.shapes import parse_head_sizes, parse_heads, parse_lengths
from flashinfer_like.cli.tune import buckets

_DESCRIPTION = """\
Time the ways to spread each operation over this GPU, and save those that beat the defaults.

Calls are grouped in buckets, by powers of two of their tokens and sequences. A bucket gets an entry
only if a choice beats the default across it. See docs/tuning.md.

examples:
  %(prog)s --heads 16/32 --quick
  %(prog)s --heads 4/16 --fused --op prefill decode drafts --max-sequences 256
  %(prog)s --heads 2/8 16/64 --lengths 8192 7000+37x32 --output tuning.json
  %(prog)s --rule kda --heads 8 --head-size 128 64/128 --op backward --quick
  %(prog)s --heads 16/32 --attention-heads 2/16 --attention-size 256 --op all --quick

The exit status is 1 if a candidate's result is wrong or the file cannot be written.
"""
_QUICK = ("512", "2048", "8192", "4096x2", "7000+37x32", "200x40")
_STEPS = ("decode", "drafts")
_OPERATIONS = (
    "prefill", "backward", *_STEPS, "conv", "conv-backward", "norm", "norm-backward",
    "attention", "paged-attention", "attention-backward", "residuals", "residuals-backward",
)  # fmt: skip


def parse(argv: Sequence[str], prog: str = "flashinfer-like tune") -> argparse.Namespace:
    """Sizes come back as pairs, `op` without "all", and the lengths to time as `batches`."""
    parser = _parser(prog)
    options = parser.parse_args(argv)
    try:
        changed = {x for x, value in vars(options).items() if value != parser.get_default(x)}
        _check_counts(options)
        _parse_sizes(options)
        options.op = _operations(options)
        options.batches = [parse_lengths(text) for text in options.lengths or ()] or list(
            buckets.middles(options.max_tokens, options.max_sequences)
        )
    except ValueError as error:
        parser.error(str(error))
    for name, users in _users(options.rule).items():
        if name in changed and not any(op.startswith(users) for op in options.op):
            flag, ops = name.replace("_", "-"), " ".join(options.op)
            print(f"warning: --{flag} has no effect on --op {ops}", file=sys.stderr)
    options.quick = options.lengths is _QUICK
    return options


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog,
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--op", nargs="+", choices=(*_OPERATIONS, "all"), default=["prefill"], metavar="NAME",
        help=f"what to tune: {', '.join(_OPERATIONS)} or all (default: prefill)",
    )  # fmt: skip
    add = parser.add_argument_group("the model").add_argument
    add("--heads", nargs="+", help="key/value heads on one GPU, such as 16/32 or 8")
    add("--head-size", nargs="+", default=["128"], metavar="K/V", help="such as 128 or 64/128")
    for flag, choices, meaning in (
        ("--rule", ("gdn", "kda", "gdn2"), "which delta rule"),
        ("--dtype", ("bf16", "fp16"), "of q, k and v"),
        ("--state", ("fp32", "bf16", "fp16"), "of the pool, for drafts and KDA's decode"),
        ("--backend", ("auto", "portable"), "the one that the model passes to GDN"),
    ):
        add(flag, choices=choices, default=choices[0], help=f"{meaning} (default: {choices[0]})")
    add("--fused", action="store_true", help="time with raw gates, the L2 norm and slots")
    add("--channels", nargs="+", type=int, metavar="N", help="of conv (default: of q, k and v)")
    add("--attention-heads", nargs="+", metavar="KV/Q", help="such as 2/16 (default: --heads)")
    add("--attention-size", nargs="+", metavar="K/V", help="such as 256 (default: --head-size)")
    add("--residuals", nargs="+", metavar="N/Q/D", help="blocks/queries/width, such as 8/8/1024")

    calls = parser.add_argument_group("the calls")
    for flag, default, meaning in (
        ("--max-tokens", 16384, "the most tokens in a call"),
        ("--max-sequences", 64, "the most sequences in a call"),
        ("--draft-tokens", 4, "tokens of each sequence in a step of drafts"),
        ("--context", 4096, "keys in each sequence's cache, for paged attention"),
        ("--repeats", 9, "timings of each candidate"),
    ):
        described = f"{meaning} (default: {default})"
        calls.add_argument(flag, type=int, default=default, metavar="N", help=described)
    only = calls.add_mutually_exclusive_group().add_argument
    only("--lengths", nargs="+", help="only the buckets of these batches, such as 7000+37x32")
    only("--quick", action="store_const", dest="lengths", const=_QUICK, help="only six batches")

    add = parser.add_argument_group("the file").add_argument
    add("--output", type=Path, default=tuning_file.location(), help="(default: %(default)s)")
    add("--fresh", action="store_true", help="drop what the file holds, instead of adding to it")
    return parser


def _users(rule: str) -> dict[str, tuple[str, ...]]:
    """For each flag that only some operations read, how their names start."""
    return {
        "fused": ("prefill", "backward"),
        "backend": ("prefill", "backward"),
        "state": ("drafts",) if rule == "gdn" else _STEPS,
        "draft_tokens": ("drafts",),
        "channels": ("conv",),
        "attention_heads": ("attention", "paged-attention"),
        "attention_size": ("attention", "paged-attention"),
        "context": ("paged-attention",),
        "residuals": ("residuals",),
    }


def _check_counts(options: argparse.Namespace) -> None:
    for flag, value, least in (
        ("--max-tokens", options.max_tokens, 1),
        ("--max-sequences", options.max_sequences, 1),
        ("--repeats", options.repeats, 1),
        ("--draft-tokens", options.draft_tokens, 2),
        ("--context", options.context, 0),
        ("--channels", min(options.channels or [1]), 1),
    ):
        if value < least:
            raise ValueError(f"{flag} is {value}; it must be at least {least}")


def _parse_sizes(options: argparse.Namespace) -> None:
    options.heads, options.attention_heads = (
        [parse_heads(text) for text in given or ()]
        for given in (options.heads, options.attention_heads or options.heads)
    )
    options.head_size, options.attention_size = (
        [parse_head_sizes(text) for text in given]
        for given in (options.head_size, options.attention_size or options.head_size)
    )
    options.residuals = [_parse_residuals(text) for text in options.residuals or ()]


def _parse_residuals(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+/[0-9]+/[0-9]+", text):
        raise ValueError(f"--residuals must be blocks/queries/width, like 8/8/1024, got {text!r}")
    return tuple(map(int, text.split("/")))


def _operations(options: argparse.Namespace) -> list[str]:
    """`all` stands for every operation that the other flags describe."""
    if options.backend != "auto" and options.rule != "gdn":
        raise ValueError(f"--rule {options.rule} has no choice of --backend")
    possible = [name for name in _OPERATIONS if not _obstacle(name, options)]
    for name in options.op:
        if name == "all" and not possible:
            raise ValueError("--op all needs --heads")
        if name != "all" and (obstacle := _obstacle(name, options)):
            raise ValueError(f"--op {name} {obstacle}")
    return possible if "all" in options.op else list(options.op)


def _obstacle(name: str, options: argparse.Namespace) -> str | None:
    if "attention" in name:
        return None if options.attention_heads else "needs --attention-heads or --heads"
    if "residuals" in name:
        return None if options.residuals else "needs --residuals"
    if name in _STEPS and options.rule == "gdn2":
        return "does not exist for --rule gdn2"
    return None if options.heads else "needs --heads"
