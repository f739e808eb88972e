"""One shape's measurements, and their CSV form."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TextIO

from flashinfer_like.cli.bench.tables import Cells, Times, count
from flashinfer_like.cli.measuring.shapes import (
    Shape,
    format_lengths,
    parse_head_sizes,
    parse_lengths,
)
from flashinfer_like.cli.measuring.text import cell, ratio

FORMAT_VERSION = 1
SHAPE_COLUMNS = ("key_heads", "value_heads", "lengths", "set")


@dataclass(frozen=True)
class Result:
    shape: Shape
    gates: str
    # Microseconds by contender. One that failed has no entry.
    ours: dict[str, float]
    peers: dict[str, float] = field(default_factory=dict)
    floor: float | None = None
    # The relative L2 distance of each other contender's output from the first one's.
    differences: dict[str, float] = field(default_factory=dict)

    @property
    def best_peer(self) -> float | None:
        return min(self.peers.values(), default=None)

    @property
    def speedup(self) -> float | None:
        return ratio(self.best_peer, self.ours.get("ours"))


class ResultWriter:
    """Flushes each row, so that a run that is cut short keeps what it measured."""

    def __init__(self, file: TextIO, names: Sequence[str], device_name: str) -> None:
        self._file, self._names, self._device_name = file, names, device_name
        self._writer = csv.writer(file, lineterminator="\n")
        header = ["set", "key_heads", "value_heads", "lengths", "gates"]
        header += [f"{name}_us" for name in (*names, "best", "floor")]
        self._writer.writerow([*header, "speedup", "difference", "device", "format", "head_size"])

    def write(self, result: Result) -> None:
        shape, times = result.shape, result.ours | result.peers
        microseconds = (*map(times.get, self._names), result.best_peer, result.floor)
        row = [shape.set_name, shape.key_heads, shape.value_heads, format_lengths(shape.lengths)]
        row += [result.gates, *(cell(time, ".1f") for time in microseconds)]
        difference = max(result.differences.values(), default=None)
        row += [cell(result.speedup, ".3f"), cell(difference, ".1e")]
        sizes = "{}/{}".format(*shape.head_sizes)
        self._writer.writerow([*row, self._device_name, FORMAT_VERSION, sizes])
        self._file.flush()


class Measured(NamedTuple):
    """What one row is about."""

    shape: Shape
    gates: str

    def __str__(self) -> str:
        return f"{self.shape} in {self.shape.set_name}, with gates {self.gates}"


def read_shape(row: Cells) -> Measured:
    if (version := row.get("format", str(FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise ValueError(f"format {version!r} is not the supported {FORMAT_VERSION}")
    heads = count(row, "key_heads"), count(row, "value_heads")
    sizes = parse_head_sizes(row.get("head_size", "128"))
    shape = Shape(*heads, parse_lengths(row["lengths"]), row["set"], sizes)
    return Measured(shape, row.get("gates", "mixed"))


class Baseline:
    """The `best_us` column of an earlier run, to stand in for peers that are not installed."""

    def __init__(self, path: Path) -> None:
        self._times: dict[tuple[str, bool], float] = {}
        # A shape may stand in several sets, and with several kinds of gates. Its best time counts.
        for (shape, _), time in Times(path, SHAPE_COLUMNS, "best", read_shape).times.items():
            if time:
                key = str(shape), shape.fused
                self._times[key] = min(time, self._times.get(key, time))

    def get(self, shape: Shape) -> float | None:
        return self._times.get((str(shape), shape.fused))
