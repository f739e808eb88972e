"""How a long command shows how far it is."""

import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_LOG_SECONDS = 10
_ERASE_LINE = "\r\x1b[K"


def line(number: int, total: int, text: str) -> str:
    return f"[{number}/{total}] {text}"


def counted(items: Collection[_Item], label: Callable[[_Item], str] = str) -> Iterator[_Item]:
    """Yields each item, and names on stderr the one being worked on.

    A terminal has one line, which is gone at the end. A log gets a line every ten seconds at most.
    """
    terminal, shown = sys.stderr.isatty(), time.monotonic()
    try:
        for number, item in enumerate(items, 1):
            text = line(number, len(items), label(item))
            if terminal:
                # A line that wrapped could not be erased. A message printed meanwhile covers it.
                _write(f"{_ERASE_LINE}{text[: shutil.get_terminal_size().columns - 1]}\r")
            elif time.monotonic() - shown >= _LOG_SECONDS:
                _write(f"{text}\n")
                shown = time.monotonic()
            yield item
    finally:
        if terminal:
            _write(_ERASE_LINE)


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
