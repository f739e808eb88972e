"""The `flashinfer-like` command. Each subcommand is a module with `configure` and `run`.

One whose parser needs torch has `main` instead, and is handed the rest of the command line.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from flashinfer_like import __version__
from flashinfer_like.cli import (
    bench,
    build,
    cache,
    compare,
    demo,
    doctor,
    explain,
    selftest,
    tune,
    verify,
)
from flashinfer_like.jit import BuildError, PayloadIntegrityError

_DESCRIPTION = "GDN, KDA, GDN-2, attention and the layers around them, for serving and training."
_COMMANDS = {
    "demo": demo,
    "selftest": selftest,
    "bench": bench,
    "compare": compare,
    "tune": tune,
    "verify": verify,
    "build": build,
    "explain": explain,
    "doctor": doctor,
    "cache": cache,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a check or a build failed. Bad usage exits with 2."""
    try:
        try:
            return _run(argv)
        finally:
            _flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _flush() -> None:
    """Fails now, and leaves nothing to fail again as Python exits."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="flashinfer-like", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.HELP, description=command.HELP)
        if hasattr(command, "configure"):
            command.configure(subparser)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and hasattr(_COMMANDS.get(words[0]), "main"):
            return int(_COMMANDS[words[0]].main(words[1:], subparsers.choices[words[0]].prog))
        options = parser.parse_args(words)
        status: int = _COMMANDS[options.command].run(options)
    except argparse.ArgumentTypeError as error:
        subparsers.choices[options.command].error(str(error))
    except (BuildError, PayloadIntegrityError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return status
