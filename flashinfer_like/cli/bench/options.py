"""The options that the modes for GDN share, and the steps by which a mode fills them in."""

import argparse
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from flashinfer_like.cli.bench import peers
from flashinfer_like.cli.bench.contenders import OURS, Contender, Failures
from flashinfer_like.cli.measuring.inputs import GATES, STATE_DTYPES
from flashinfer_like.cli.measuring.shapes import LAYOUTS, SETS, cross, parse_head_sizes, parse_heads

GPU_SETS = ["grid", "serving", "engine_step"]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--set", nargs="+", choices=SETS, help=f"default on a GPU: {' '.join(GPU_SETS)}")
    add("--heads", nargs="+", metavar="KEY/VALUE", help="layouts for --lengths; narrows a set")
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", default="128", metavar="K/V", help="such as 64 or 96/192; default: 128")
    add("--gates", nargs="+", choices=GATES, default=["mixed"], help="default: mixed")
    add("--states", nargs="+", choices=STATE_DTYPES, help="for decode; default: fp32")
    add("--ours", nargs="+", choices=OURS, help="which of our calls to measure")
    add("--peers", nargs="*", choices=peers.PEERS, help="default: all installed; bare: none")
    add("--baseline", type=Path, metavar="CSV", help="a run whose best_us counts as one more peer")
    add("--csv", type=Path, help="write each shape's times here")


def refuse_those_of_other_modes(options: argparse.Namespace) -> None:
    if options.mode != "speed" and (options.csv or options.baseline):
        raise ValueError("--csv and --baseline belong to the speed mode")
    if options.mode != "decode" and options.states:
        raise ValueError("--states belongs to the decode mode")


def refuse(options: argparse.Namespace, *names: str) -> None:
    """For options that would have no effect."""
    if given := [f"--{name.replace('_', '-')}" for name in names if name in options.given]:
        raise ValueError(f"the {options.mode} mode takes no {' and no '.join(given)}")


def pass_over(options: argparse.Namespace, *names: str) -> None:
    """The same where the first release took them, so that the command must still run."""
    for name in names:
        if name in options.given:
            print(f"warning: --{name} has no effect in the {options.mode} mode", file=sys.stderr)


def refuse_routes_and_gates(options: argparse.Namespace) -> None:
    if set(options.ours or ()) - {"auto"} or options.gates != ["mixed"]:
        raise ValueError(f"the {options.mode} mode takes neither --ours nor --gates")


def require_equal_lengths(options: argparse.Namespace, example: str) -> None:
    if any(len(set(shape.lengths)) > 1 for shape in options.shapes):
        raise ValueError(
            f"the {options.mode} mode needs sequences of one length, such as {example}"
        )


def choose_shapes(
    options: argparse.Namespace, lengths: Sequence[str], heads: Sequence[str] | None = None
) -> None:
    """Sets `options.shapes`. `lengths` and `heads` apply when there is no --set or --lengths."""
    if not (options.set or options.lengths):
        options.lengths, options.heads = lengths, options.heads or heads
    layouts = set(map(parse_heads, options.heads or LAYOUTS))
    listed = [shape for name in options.set or () for shape in SETS[name]]
    shapes = [shape for shape in listed if (shape.key_heads, shape.value_heads) in layouts]
    shapes += cross(options.heads or ["16/32"], options.lengths or ())
    if not shapes:
        raise ValueError(f"no shape in the chosen sets has the heads {' '.join(options.heads)}")
    measured = {(shape.key_heads, shape.value_heads) for shape in shapes}
    if absent := [text for text in options.heads or () if parse_heads(text) not in measured]:
        print(f"warning: the chosen sets lack --heads {' '.join(absent)}", file=sys.stderr)
    sizes = parse_head_sizes(options.head_size)
    options.shapes = [replace(shape, head_sizes=sizes) for shape in dict.fromkeys(shapes)]


def choose_call_shapes(options: argparse.Namespace) -> None:
    """For the modes that time the host. On the CPU that includes the kernel, so give it little."""
    if options.on_gpu:
        choose_shapes(options, ["2048"])
    else:
        choose_shapes(options, ["1"], ["1/1"])


def choose_peers(options: argparse.Namespace, offered: Collection[str]) -> None:
    if options.peers is None:
        options.peers = [peer for peer in peers.installed(options.device) if peer in offered]
    if not set(options.peers).issubset(offered):
        raise ValueError(f"the {options.mode} mode has only these peers: {' '.join(offered)}")


def choose_contenders(
    options: argparse.Namespace,
    routes: Sequence[str] = ("auto",),
    offered: Collection[str] = peers.PEERS,
) -> None:
    """`routes` apply when there is no --ours."""
    options.ours = list(dict.fromkeys(options.ours or routes))
    choose_peers(options, offered)


def load_contenders(options: argparse.Namespace, failures: Failures) -> list[Contender]:
    ours = [OURS[name] for name in options.ours]
    return ours + peers.load(dict.fromkeys(options.peers), failures)
