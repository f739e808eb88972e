"""The command line of tools/bench.py."""

import argparse
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from flashinfer_like.cli.bench import accuracy, conv_norm, decode, new_shapes, peers, training
from flashinfer_like.cli.bench.contenders import OURS
from flashinfer_like.cli.bench.results import Baseline
from flashinfer_like.cli.measuring.inputs import GATES
from flashinfer_like.cli.measuring.shapes import (
    LAYOUTS,
    SETS,
    Shape,
    cross,
    parse_head_sizes,
    parse_heads,
)
from flashinfer_like.cli.measuring.timing import chosen_device

_DEFAULT_ROUTES = {
    "speed": ["auto"],
    "host": ["auto", "plain", "cp", "fused", "prepared"],
    "new-shapes": ["auto"],
    "first-call": ["auto"],
    "compilers": ["auto"],
    "accuracy": ["plain", "cp"],
    "decode": ["auto"],
    "conv-norm": ["auto"],
    "layer": ["auto"],
    "training": ["auto"],
    "gradients": ["auto"],
}
_GPU_SETS = ["grid", "serving", "engine_step"]


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", nargs="?", default="speed", choices=_DEFAULT_ROUTES, help="default: speed")
    add("--set", nargs="+", choices=SETS, help=f"default on a GPU: {' '.join(_GPU_SETS)}")
    add("--heads", nargs="+", metavar="KEY/VALUE", help="layouts for --lengths; narrows a set")
    add("--lengths", nargs="+", help="batches of your own, such as 8192 4096x2 7000+37x32")
    add("--head-size", default="128", metavar="K/V", help="such as 64 or 96/192; default: 128")
    add("--gates", nargs="+", choices=GATES, default=["mixed"], help="default: mixed")
    add("--states", nargs="+", choices=decode.STATE_DTYPES, help="for decode; default: fp32")
    add("--ours", nargs="+", choices=OURS, help="which of our calls to measure")
    add("--peers", nargs="*", choices=peers.PEERS, help="default: all installed; bare: none")
    add("--baseline", type=Path, metavar="CSV", help="a run whose best_us counts as one more peer")
    add("--csv", type=Path, help="write each shape's times here")
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--device", choices=("cuda", "cpu"), help="default: cuda where there is a GPU")
    return parser


def _shapes(options: argparse.Namespace) -> list[Shape]:
    on_gpu = options.device.type == "cuda"
    if not (options.set or options.lengths):
        if options.mode in ("accuracy", "gradients"):
            return [accuracy.SHAPE]
        if options.mode == "decode":
            options.lengths = decode.BATCHES
        elif options.mode == "new-shapes":
            options.lengths = ["16384" if on_gpu else "1024"]
        elif options.mode in ("layer", "conv-norm"):
            options.lengths = ["8192" if on_gpu else "2048"]
        elif options.mode == "training":
            options.heads = options.heads or (training.GPU_HEADS if on_gpu else None)
            options.lengths = training.GPU_LENGTHS if on_gpu else ["2048"]
        elif options.mode == "speed" and on_gpu:
            options.set = _GPU_SETS
        elif options.mode == "speed" or on_gpu:
            options.lengths = ["2048"]
        else:
            # On the CPU the kernel's time is host time too, so leave it next to nothing to do.
            return cross(options.heads or ["1/1"], ["1"])
    layouts = set(map(parse_heads, options.heads or LAYOUTS))
    listed = [shape for name in options.set or () for shape in SETS[name]]
    shapes = [shape for shape in listed if (shape.key_heads, shape.value_heads) in layouts]
    shapes += cross(options.heads or ["16/32"], options.lengths or ())
    if not shapes:
        raise ValueError(f"no shape in the chosen sets has the heads {' '.join(options.heads)}")
    return list(dict.fromkeys(shapes))


def _limit_peers(options: argparse.Namespace, offered: Collection[str]) -> None:
    if options.peers is None:
        options.peers = [peer for peer in peers.installed(options.device) if peer in offered]
    if not set(options.peers).issubset(offered):
        raise ValueError(f"the {options.mode} mode has only these peers: {' '.join(offered)}")


def _resolve_decode(options: argparse.Namespace) -> None:
    if any(len(set(shape.lengths)) > 1 for shape in options.shapes):
        raise ValueError("the decode mode needs sequences of one length, such as 4x64")
    _limit_peers(options, decode.PEERS)
    options.states = options.states or ["fp32"]


def _resolve_training(options: argparse.Namespace) -> None:
    if {"fused", "prepared"} & set(options.ours) or any(shape.fused for shape in options.shapes):
        raise ValueError(f"the {options.mode} mode takes no pool and no prepared call")
    _limit_peers(options, training.PEERS)


def _resolve(options: argparse.Namespace) -> None:
    if options.repeats < 1:
        raise ValueError(f"--repeats must be at least 1, got {options.repeats}")
    options.device = chosen_device(options.device)
    if options.mode != "speed" and (options.csv or options.baseline):
        raise ValueError("--csv and --baseline belong to the speed mode")
    if options.mode == "accuracy" and (options.set or "fused" in (options.ours or ())):
        raise ValueError("the accuracy mode takes neither --set nor --ours fused")
    chosen = options.set or options.heads or options.lengths or options.ours
    chosen = chosen or (options.peers, options.head_size, options.gates) != (None, "128", ["mixed"])
    if options.mode == "compilers" and chosen:
        raise ValueError("the compilers mode takes only --repeats and --device")
    sizes = parse_head_sizes(options.head_size)
    options.shapes = [replace(shape, head_sizes=sizes) for shape in _shapes(options)]
    if options.mode == "layer" and not options.shapes[0].usual_size:
        raise ValueError("the layer mode takes no --head-size")
    if options.mode == "layer":
        if options.ours or options.peers is not None:
            raise ValueError("the layer mode takes neither --ours nor --peers")
        if any(len(set(shape.lengths)) > 1 for shape in options.shapes):
            raise ValueError("the layer mode needs sequences of one length, such as 2048x4")
    options.ours = list(dict.fromkeys(options.ours or _DEFAULT_ROUTES[options.mode]))
    if options.mode == "new-shapes":
        if options.ours != ["auto"]:
            raise ValueError("the new-shapes mode takes no --ours")
        if min(s.tokens for s in options.shapes) < (
            n := 3 * new_shapes.shapes_needed(options.repeats)
        ):
            raise ValueError(
                f"for these --repeats, --lengths must allow {n} different token counts"
            )
    if options.mode in ("training", "gradients"):
        _resolve_training(options)
    varied = options.ours != ["auto"] or options.gates != ["mixed"]
    if options.mode in ("decode", "conv-norm") and varied:
        raise ValueError(f"the {options.mode} mode takes neither --ours nor --gates")
    if options.mode == "conv-norm":
        _limit_peers(options, conv_norm.PEERS)
    if options.mode == "decode":
        _resolve_decode(options)
    elif options.states:
        raise ValueError("--states belongs to the decode mode")
    if options.peers is None:
        options.peers = peers.installed(options.device)
    if options.baseline:
        options.baseline = Baseline(options.baseline)
    if options.csv:
        options.csv.parent.mkdir(parents=True, exist_ok=True)


def parse(argv: Sequence[str] | None, description: str | None = None) -> argparse.Namespace:
    """The options with every default filled in, and the list of `shapes` that they select."""
    parser = _parser(description)
    options = parser.parse_args(argv)
    try:
        _resolve(options)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return options
