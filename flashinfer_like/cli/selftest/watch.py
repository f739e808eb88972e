"""Runs the cases in a worker process, and replaces a worker that hangs or dies."""

import argparse
import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from flashinfer_like.cli.selftest.messages import Agenda, Note, Outcome, Phase, Refusal, Request
from flashinfer_like.cli.selftest.report import Report
from flashinfer_like.jit import settings

WORKER = "from flashinfer_like.cli.selftest import worker; worker.main()"
_MOST_HANGS = 3  # A card that hangs on everything would otherwise take an hour.
_HOST_SECONDS = 600  # for starting torch and the device, or for one reference
_EXIT_SECONDS = 5  # A process that is stuck in the driver may never end.


def run_cases(request: Request, timeout: float, report: Report) -> None:
    """Fill in `report`. `timeout` is the seconds that one case's kernels may take."""
    hangs = 0
    while not report.complete:
        first = len(report.outcomes)
        with _worker(request._replace(first=first)) as (process, pipe):
            phase, overdue = _follow(pipe, timeout, report)
            # One that has finished is left a moment to remove its temporary files.
            cause = f"no answer in {overdue:g} s" if overdue else _ending(process)
        if report.complete:
            return
        if phase.modules is not None:
            place = "its kernels" if phase.work == "kernels" else f"its {phase.work} step"
            fault = f"{'hung' if overdue else 'crashed'} in {place}: {cause}"
            report.add(Outcome([fault], phase.modules))
        elif len(report.outcomes) == first:
            report.stop(f"the worker failed before its first case: {cause}")
            return
        hangs += bool(overdue)
        if hangs == _MOST_HANGS and not report.complete:
            report.stop(f"{hangs} cases hung")
            return


def _follow(pipe: Connection, timeout: float, report: Report) -> tuple[Phase, float | None]:
    """Returns the worker's last phase and, if it fell silent there, for how many seconds."""
    limits = {"compile": None, "reference": _HOST_SECONDS, "kernels": timeout}
    phase = between_cases = Phase("reference")
    while not report.complete:
        if not pipe.poll(limits[phase.work]):
            return phase, limits[phase.work]
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            break
        if isinstance(message, Refusal):
            raise argparse.ArgumentTypeError(message.cause)
        if isinstance(message, Agenda):
            report.begin(message)
        elif isinstance(message, Note):
            print(message.text, flush=True)
        elif isinstance(message, Outcome):
            report.add(message)
            phase = between_cases
        else:
            phase = message
    return phase, None


@contextlib.contextmanager
def _worker(request: Request) -> Iterator[tuple["subprocess.Popen[bytes]", Connection]]:
    ours, theirs = Pipe()
    ours.send(request)
    # With this process's path it imports this copy of the package, wherever it is run from.
    program = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}\n{WORKER}"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", program, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # On a busy machine, spinning threads slow the references severalfold.
            env=settings.for_child(OMP_WAIT_POLICY="PASSIVE"),
        )
    try:
        yield process, ours
    finally:
        ours.close()
        process.kill()
        _ending(process)


def _ending(process: "subprocess.Popen[bytes]") -> str:
    try:
        status = process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return "the process does not answer"
    if status < 0:
        return f"the process ended on signal {-status} ({signal.strsignal(-status)})"
    return f"the process exited with status {status}"
