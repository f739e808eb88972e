"""Pairs the times of two result files, or of two columns of one, and sums up their ratios."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flashinfer_like.cli.bench.results import SHAPE_COLUMNS, read_shape
from flashinfer_like.cli.bench.tables import Cells, Times
from flashinfer_like.cli.measuring.shapes import format_lengths
from flashinfer_like.cli.measuring.text import table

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

    def __str__(self) -> str:
        return f"{self.heads} {self.lengths} in {self.group}"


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
    found = Times(path, SHAPE_COLUMNS, name, _case)
    return Column(found.times, found.devices)


def _case(row: Cells) -> Case:
    shape, gates = read_shape(row)
    heads = f"{shape.key_heads}/{shape.value_heads}"
    if not shape.usual_size:
        heads += " of {}/{}".format(*shape.head_sizes)
    return Case(shape.set_name, gates, heads, format_lengths(shape.lengths))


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
