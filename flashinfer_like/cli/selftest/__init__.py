"""The `selftest` command. A worker runs the cases, and this process never imports torch."""

import argparse
import math

from flashinfer_like.cli import selection
from flashinfer_like.cli.build import default_jobs
from flashinfer_like.cli.selftest import watch
from flashinfer_like.cli.selftest.messages import Request
from flashinfer_like.cli.selftest.report import Report

HELP = "Check every kernel that this device has against the float64 references."


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="cpu, cuda or such as cuda:1 (default: the GPU if there is one, else cpu)")
    selection.configure(parser)
    add(
        "--timeout",
        type=float,
        default=30.0,
        help="seconds after which a case's kernels count as hung; compiling does not count "
        "(default: %(default)g)",
    )
    add(
        "-j",
        "--jobs",
        type=int,
        default=default_jobs(),
        help="modules compiled at once (default: %(default)s)",
    )
    parser.epilog = "Exits 1, with a report, if a case is wrong, hangs or cannot run."


def run(options: argparse.Namespace) -> int:
    if options.jobs < 1:
        raise argparse.ArgumentTypeError(f"--jobs is {options.jobs}; it must be at least 1")
    if not 0 < options.timeout < math.inf:
        raise argparse.ArgumentTypeError(
            f"--timeout is {options.timeout:g}; it must be a positive number of seconds"
        )
    report = Report()
    request = Request(options.device, selection.read(options), options.jobs)
    watch.run_cases(request, options.timeout, report)
    return 0 if report.conclude() else 1
