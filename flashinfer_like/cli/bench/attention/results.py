"""The CSV form of attention's measurements."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from flashinfer_like.cli.bench.attention.cases import DTYPES, MASKS, Case
from flashinfer_like.cli.bench.attention.trial import Row
from flashinfer_like.cli.bench.tables import Cells, Times, count
from flashinfer_like.cli.measuring.shapes import (
    Shape,
    format_lengths,
    parse_head_sizes,
    parse_heads,
    parse_lengths,
)
from flashinfer_like.cli.measuring.text import cell

FORMAT = "attention-1"
_PASSES = ("forward", "backward")
_SHAPE = (
    *("pass", "kv_heads", "heads", "head_size", "value_size", "lengths"),
    *("queries", "window", "page_size", "mask", "dtype"),
)


class Writer:
    """Flushes each row, so that a run that is cut short keeps what it measured."""

    def __init__(self, file: TextIO, names: Sequence[str], dtype: str, device_name: str) -> None:
        self._file, self._names, self._dtype, self._device = file, names, dtype, device_name
        self._writer = csv.writer(file, lineterminator="\n")
        times = (f"{name}_us" for name in (*names, "best"))
        errors = (f"{name}_error" for name in names)
        self._writer.writerow([*_SHAPE, *times, *errors, "device", "format"])

    def write(self, row: Row) -> None:
        """An error is the output's, or those of dq, dk and dv with spaces between them."""
        case, shape = row.case, row.case.shape
        cells: list[object] = [_PASSES[row.backward], shape.key_heads, shape.value_heads]
        cells += [*case.sizes, format_lengths(shape.lengths), case.queries]
        cells += [None if case.window < 0 else case.window, row.page_size, row.mask, self._dtype]
        cells += [cell(time, ".2f") for time in (*map(row.times.get, self._names), row.best_peer)]
        cells += [" ".join(f"{x:.3e}" for x in row.errors.get(name, ())) for name in self._names]
        self._writer.writerow([*cells, self._device, FORMAT])
        self._file.flush()


class Key(NamedTuple):
    """What two rows must share to be compared."""

    case: Case
    page_size: int | None
    mask: str
    dtype: str

    def __str__(self) -> str:
        pages = f", pages of {self.page_size}" if self.page_size else ""
        return f"{self.case}{pages}, {self.mask}, {self.dtype}"


@dataclass(frozen=True)
class Column:
    """One contender's microseconds in one file. A shape where it failed has None."""

    direction: str  # "forward" or "backward"
    times: dict[Key, float | None]
    devices: frozenset[str]


def holds_attention(path: Path) -> bool:
    """By its header, which in a file of GDN has key_heads."""
    with path.open(errors="replace") as file:
        return "kv_heads" in file.read(4096)


def read_column(path: Path, name: str) -> Column:
    directions = set()

    def key(row: Cells) -> Key:
        directions.add(_choice(row, "pass", _PASSES))
        if len(directions) > 1:
            raise ValueError("the file mixes the forward and the backward pass")
        return _key(row)

    found = Times(path, (*_SHAPE, "format"), name, key)
    return Column(directions.pop(), found.times, found.devices)


def _key(row: Cells) -> Key:
    _choice(row, "format", [FORMAT])
    shape = Shape(*parse_heads(f"{row['kv_heads']}/{row['heads']}"), parse_lengths(row["lengths"]))
    sizes = parse_head_sizes(f"{row['head_size']}/{row['value_size']}")
    window = _count(row, "window")
    case = Case(shape, *sizes, -1 if window is None else window, _count(row, "queries"))
    mask, dtype = _choice(row, "mask", list(MASKS)), _choice(row, "dtype", list(DTYPES))
    return Key(case, _count(row, "page_size"), mask, dtype)


def _choice(row: Cells, column: str, choices: Sequence[str]) -> str:
    if row[column] not in choices:
        raise ValueError(f"{column} is {row[column]!r}; it must be {' or '.join(choices)}")
    return row[column]


def _count(row: Cells, column: str) -> int | None:
    return count(row, column) if row[column] else None
