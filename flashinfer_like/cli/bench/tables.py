"""Reads the rows of a result CSV, as `bench` wrote it or as a spreadsheet saved it."""

import csv
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

Cells = dict[str, str]
_Key = TypeVar("_Key", bound=Hashable)
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}


class _Line(NamedTuple):
    number: int
    cells: list[str]


class Times(Generic[_Key]):
    """One contender's microseconds, by each row's `key`. A call that failed has None."""

    def __init__(
        self, path: Path, columns: Sequence[str], name: str, key: Callable[[Cells], _Key]
    ) -> None:
        """Raises a ValueError that names the line and the cause. `columns` must be present."""
        self.times: dict[_Key, float | None] = {}
        first, *rest = _lines(path)
        header, devices = _header(path, first, rest, columns, name), set()
        seen: dict[_Key, int] = {}
        for number, cells in rest:
            if cells == first.cells:  # Two files were joined.
                continue
            try:
                row = _by_column(header, cells)
                if (found := key(row)) in seen:
                    raise ValueError(f"line {seen[found]} has the same shape, {found}; keep one")
                self.times[found], seen[found] = _time(row, f"{name}_us"), number
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
            devices.add(row.get("device", ""))
        if not self.times:
            raise ValueError(f"{path} has a header and no rows")
        self.devices = frozenset(devices - {""})


def count(row: Cells, column: str) -> int:
    if not row[column].isdecimal():
        raise ValueError(f"{column} is {row[column]!r}; it must be a whole number")
    return int(row[column])


def _lines(path: Path) -> list[_Line]:
    """Those that are not blank, with no spaces around their cells."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            # A byte order mark may start the file, and each file that was joined to it.
            reader = csv.reader((x.removeprefix("\ufeff") for x in file), skipinitialspace=True)
            lines = [_Line(reader.line_num, list(map(_tidy, row))) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path} is not CSV in UTF-8 ({error}); save it as that") from None
    if not (filled := [line for line in lines if any(line.cells)]):
        raise ValueError(f"{path} is empty")
    return filled


def _tidy(cell: str) -> str:
    return cell.replace("\N{NO-BREAK SPACE}", " ").strip()


def _header(
    path: Path, first: _Line, rest: list[_Line], columns: Sequence[str], name: str
) -> list[str]:
    header = [cell.lower() for cell in first.cells]
    if missing := [column for column in columns if column not in header]:
        for number, cells in (first, *rest):
            if set(columns) <= set(cells):
                raise ValueError(f"{path} has its header on line {number}; delete what is above it")
            for mark, marks in _SEPARATORS.items():
                if set(columns) <= {part.strip(' "') for part in cells[0].split(mark)}:
                    raise ValueError(
                        f"{path} has {marks} between its cells; save it with commas between the "
                        "names and the values, and with decimal points"
                    )
        raise ValueError(
            f"{path} has no column {missing[0]!r}; it must start with the header that bench "
            f"wrote, and line {first.number} is {','.join(first.cells)!r:.60}"
        )
    if repeated := [column for column in header if column and header.count(column) > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}")
    names = [column.removesuffix("_us") for column in header if column.endswith("_us")]
    if name not in names:
        raise ValueError(f"{path} has no times for {name}; it has {', '.join(names) or 'none'}")
    return header


def _by_column(header: list[str], cells: list[str]) -> Cells:
    """A spreadsheet may add empty cells to a line, or drop those that have no name."""
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        raise ValueError(f"it does not have the header's {len(header)} cells")
    return dict(zip(header, cells, strict=False))


def _time(row: Cells, column: str) -> float | None:
    if not row[column]:
        return None
    try:
        if 0 < (time := float(row[column])) < float("inf"):
            return time
    except ValueError:
        pass
    raise ValueError(f"{column} is {row[column]!r}; it must be a positive number such as 1234.5")
