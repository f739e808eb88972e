"""Pairs the times of two result files, or of two columns of one, and sums up their ratios."""

import csv
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .results import FORMAT_VERSION
from .shapes import format_lengths, parse_lengths
from .summary import table

_LISTED = 5
_COLUMNS = ("speed-up", "shapes", "slower", "geomean", "median", "least", "10%", "90%", "most")


class Case(NamedTuple):
    set_name: str
    gates: str
    heads: str
    lengths: str

    @property
    def group(self) -> str:
        return f"{self.set_name}, {'no decay' if self.gates == 'none' else f'{self.gates} gates'}"


@dataclass(frozen=True)
class Column:
    """One contender's microseconds in one file. A case where it failed has None."""

    times: dict[Case, float | None]
    devices: frozenset[str]


class Pair(NamedTuple):
    case: Case
    old: float
    new: float

    @property
    def speedup(self) -> float:
        return self.old / self.new


def read_column(path: Path, name: str) -> Column:
    times: dict[Case, float | None] = {}
    devices = set()
    with path.open(newline="", errors="replace") as file:
        reader = csv.DictReader(file, restval="")
        names = [field[:-3] for field in reader.fieldnames or () if field.endswith("_us")]
        if name not in names:
            raise ValueError(f"{path} has no times for {name}; it has {', '.join(names) or 'none'}")
        for row in reader:
            try:
                times[_case(row)] = _time(row[f"{name}_us"])
            except KeyError as error:
                raise ValueError(f"{path} has no column {error}") from None
            except ValueError as error:
                raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
            devices.add(row.get("device", ""))
    return Column(times, frozenset(devices - {""}))


def _case(row: dict[str, str]) -> Case:
    if (version := row.get("format", str(FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise ValueError(f"format {version!r} is not the supported {FORMAT_VERSION}")
    heads = f"{int(row['key_heads'])}/{int(row['value_heads'])}"
    if (sizes := row.get("head_size", "128/128")) != "128/128":
        heads += f" of {sizes}"
    lengths = format_lengths(parse_lengths(row["lengths"]))
    return Case(row["set"], row.get("gates", "mixed"), heads, lengths)


def _time(text: str) -> float | None:
    if text and not 0 < float(text) < math.inf:
        raise ValueError(f"a time must be positive and finite, got {text}")
    return float(text) if text else None


def match(old: Column, new: Column) -> list[Pair]:
    """The cases with a time on both sides."""
    return [
        Pair(case, before, after)
        for case, after in new.times.items()
        if after and (before := old.times.get(case))
    ]


def by_group(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair.case.group, []).append(pair)
    return groups


def geomean(pairs: Sequence[Pair]) -> float:
    return statistics.geometric_mean(pair.speedup for pair in pairs)


def report(pairs: Sequence[Pair]) -> str:
    groups = by_group(pairs)
    if len(groups) > 1:
        groups["all"] = list(pairs)
    rows = [_COLUMNS, *((name, *_statistics(group)) for name, group in groups.items())]
    ranked = sorted(pairs, key=lambda pair: pair.speedup)
    gains = _extremes("gains", [pair for pair in reversed(ranked) if pair.speedup > 1])
    losses = _extremes("losses", [pair for pair in ranked if pair.speedup < 1])
    return "\n\n".join((table(rows), gains, losses))


def _statistics(pairs: Sequence[Pair]) -> tuple[str, ...]:
    ratios = [pair.speedup for pair in pairs]
    deciles = statistics.quantiles(ratios, n=10, method="inclusive") if ratios[1:] else ratios
    centre = (geomean(pairs), statistics.median(ratios))
    spread = (min(ratios), deciles[0], deciles[-1], max(ratios))
    counts = (len(ratios), sum(ratio < 1 for ratio in ratios))
    return (*map(str, counts), *(f"{ratio:.3f}x" for ratio in (*centre, *spread)))


def _extremes(kind: str, ranked: Sequence[Pair]) -> str:
    if not ranked:
        return f"No {kind}."
    rows = [(f"largest {kind}", "heads", "lengths", "old us", "new us", "speed-up")]
    for pair in ranked[:_LISTED]:
        figures = (f"{pair.old:.1f}", f"{pair.new:.1f}", f"{pair.speedup:.3f}x")
        rows.append((pair.case.group, pair.case.heads, pair.case.lengths, *figures))
    return table(rows)
