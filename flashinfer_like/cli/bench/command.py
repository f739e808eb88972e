"""Reads the command line of `bench`, and runs the mode that it names."""

import argparse
import sys
import textwrap
from collections.abc import Mapping, Sequence

import torch

from flashinfer_like.cli.bench import HELP
from flashinfer_like.cli.bench import options as gdn_options
from flashinfer_like.cli.bench.contenders import CannotMeasure, Failures
from flashinfer_like.cli.bench.modes import FOR_GDN, MODES, WITH_OWN_OPTIONS, Mode
from flashinfer_like.cli.measuring.text import table
from flashinfer_like.cli.measuring.timing import chosen_device, device_name

_DESCRIPTION = """\
{help}

modes for GDN in bf16, which take the options below:
{for_gdn}

modes with options of their own; see `%(prog)s MODE --help`:
{others}

examples:
  %(prog)s --heads 2/4 --lengths 256 --repeats 1
  %(prog)s --set grid serving --gates mixed none --csv results.csv
  %(prog)s --heads 16/32 --lengths 8192 7000+37x32 --ours auto plain cp
  %(prog)s --heads 30/30 --head-size 96/192 --lengths 8192 --peers fla
  %(prog)s accuracy --peers flashinfer
  %(prog)s decode --heads 16/32 --lengths 1x128 4x128 --states fp32 bf16
  %(prog)s attention --backward --csv backward.csv
  %(prog)s kda --rules kda --lengths 8192

The exit status is 1 if one of our calls fails or the contenders' outputs disagree.
"""


def _listed(modes: Mapping[str, Mode]) -> str:
    return textwrap.indent(table((name, mode.summary) for name, mode in modes.items()), "  ")


def _parser(prog: str, own_mode: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    if own_mode:
        module = MODES[own_mode].load()
        parser.prog, parser.description = f"{prog} {own_mode}", module.__doc__
        parser.set_defaults(mode=own_mode)
        module.configure(parser)
    else:
        parser.description = _DESCRIPTION.format(
            help=HELP, for_gdn=_listed(FOR_GDN), others=_listed(WITH_OWN_OPTIONS)
        )
        add(
            "mode", nargs="?", default="speed", choices=MODES, metavar="MODE", help="default: speed"
        )
        gdn_options.configure(parser)
    add("--repeats", type=int, default=15, help="timings per median; default: 15")
    add("--device", choices=("cuda", "cpu"), help="default: cuda where there is a GPU")
    return parser


def parse(argv: Sequence[str], prog: str) -> argparse.Namespace:
    """The options, with every default filled in. Bad usage exits with 2."""
    own_mode = argv[0] if argv and argv[0] in WITH_OWN_OPTIONS else None
    parser = _parser(prog, own_mode)
    words = argv[1:] if own_mode else argv
    options = parser.parse_args(words)
    # argparse puts no default where the namespace has a value.
    bare = parser.parse_args(words, argparse.Namespace(**dict.fromkeys(vars(options))))
    options.given = {name for name, value in vars(bare).items() if value is not None}
    try:
        if options.mode in FOR_GDN:
            options.gates = list(dict.fromkeys(options.gates))
            gdn_options.refuse_those_of_other_modes(options)
        elif not own_mode:
            raise ValueError(f"the {options.mode} mode must be named before its options")
        if options.repeats < 1:
            raise ValueError(f"--repeats must be at least 1, got {options.repeats}")
        options.device = chosen_device(options.device)
        options.on_gpu = options.device.type == "cuda"
        MODES[options.mode].load().resolve(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options


def main(argv: Sequence[str], prog: str) -> int:
    options = parse(argv, prog)
    if options.mode in FOR_GDN:
        print(device_name(options.device), end="\n\n", flush=True)
    try:
        return int(not MODES[options.mode].load().run(options, Failures()))
    except CannotMeasure as error:
        print(f"error: {error}", file=sys.stderr)
    except RuntimeError as error:
        if not (_is_out_of_memory(error) or _is_out_of_memory(error.__cause__)):
            raise
        print(f"error: out of memory; measure fewer tokens or heads ({error})", file=sys.stderr)
    return 1


def _is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator has no exception of its own."""
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)
