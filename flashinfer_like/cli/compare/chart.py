"""Draws speed-ups: a panel for each set, a row for each batch, a mark for each head layout."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from flashinfer_like.cli.compare.gdn import Pair, by_group, geomean
from flashinfer_like.cli.measuring.shapes import parse_lengths

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with its own mark.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#444444", "#b8a800")
_MARKS = "osD^vPX<"
_MOST_TERMS = 2  # of a label such as 7000+37x32
_ROW_INCHES, _HEADING_ROWS = 0.21, 3.5

Styles = dict[str, tuple[str, str]]
Rows = dict[str, list[Pair]]


def draw(pairs: Sequence[Pair], title: str, path: Path) -> None:
    """The file's suffix chooses the format."""
    layouts = sorted({pair.case.heads for pair in pairs}, key=lambda h: [*map(int, h.split("/"))])
    styles = dict(zip(layouts, itertools.cycle(zip(_COLOURS, _MARKS, strict=True))))
    panels = {name: _rows(group) for name, group in by_group(pairs).items()}
    heights = {name: len(rows) + _HEADING_ROWS for name, rows in panels.items()}
    columns = _columns(heights)
    tallest = max(sum(map(heights.__getitem__, column)) for column in columns)

    figure = Figure((max(6 * len(columns), 8), 0.9 + _ROW_INCHES * tallest), layout="constrained")
    ratios = [1, *(pair.speedup for pair in pairs)]
    limits = (min(ratios) / 1.08, max(ratios) * 1.08)
    page = figure.add_gridspec(1, len(columns))
    for side, column in enumerate(columns):
        grid = page[side].subgridspec(
            len(column), 1, height_ratios=[len(panels[n]) for n in column]
        )
        for index, name in enumerate(column):
            axes = figure.add_subplot(grid[index])
            _frame(axes, panels[name], limits)
            _plot(axes, name, panels[name], styles)

    handles = [Line2D([], [], color=colour, marker=mark, ls="") for colour, mark in styles.values()]
    handles.append(Line2D([], [], color="black", ls="--", lw=1))
    figure.legend(
        handles,
        [*styles, "geomean"],
        title="key/value heads",
        loc="outside lower center",
        ncols=9,
        frameon=False,
        columnspacing=1,
        handletextpad=0.3,
    )
    figure.supylabel("sequence lengths", fontsize=10)
    figure.suptitle(title, fontsize=13, fontweight="bold")
    figure.savefig(path, dpi=130, facecolor="white")


def _rows(pairs: Sequence[Pair]) -> Rows:
    """Batches by their lengths or, where no two layouts share any, by their sequence count."""
    lengths = [pair.case.lengths for pair in pairs]
    unshared = len(set(lengths)) == len(lengths) and len({pair.case.heads for pair in pairs}) > 1
    rows: Rows = {}
    for pair in pairs:
        count = len(parse_lengths(pair.case.lengths))
        label = f"{count} sequence{'s' * (count > 1)}" if unshared else pair.case.lengths
        rows.setdefault(label, []).append(pair)
    return rows


def _columns(heights: dict[str, float]) -> list[list[str]]:
    """Up to two columns of about the same height."""
    columns: list[list[str]] = [[] for _ in range(min(len(heights), 2))]
    for name in sorted(heights, key=heights.__getitem__, reverse=True):
        min(columns, key=lambda column: sum(heights[other] for other in column)).append(name)
    return columns


def _frame(axes: Axes, rows: Rows, limits: tuple[float, float]) -> None:
    # On a log scale, twice as fast and half as fast lie equally far from 1.
    axes.set_xscale("log")
    ticks = _ticks(*limits)
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], fontsize=9)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(rows)), [*map(_shortened, rows)], fontsize=9)
    axes.set(xlim=limits, ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    axes.tick_params(length=0)
    axes.grid(color="#e4e4e4", lw=0.7)
    axes.spines[:].set_visible(False)
    axes.axvspan(limits[0], 1, color="#fbeeec", zorder=0)
    axes.axvline(1, color="#777777", lw=1, zorder=1)


def _shortened(lengths: str) -> str:
    terms = lengths.split("+")
    return (
        lengths if len(terms) <= _MOST_TERMS else f"{terms[0]}+{terms[1]}+\N{HORIZONTAL ELLIPSIS}"
    )


def _ticks(low: float, high: float) -> list[float]:
    if high / low < 2:
        return [tenths / 10 for tenths in range(math.ceil(10 * low), math.floor(10 * high) + 1)]
    steps = (1, 1.25, 1.5) if high / low < 5 else (1, 1.5) if high / low < 20 else (1,)
    return [t for power in range(-10, 14) for s in steps if low <= (t := s * 2.0**power) <= high]


def _plot(axes: Axes, name: str, rows: Rows, styles: Styles) -> None:
    for position, row in enumerate(rows.values()):
        for pair in row:
            colour, mark = styles[pair.case.heads]
            axes.plot(pair.speedup, position, mark, color=colour, ms=6.5, mec="white", mew=0.4)
    pairs = [pair for row in rows.values() for pair in row]
    mean, least = geomean(pairs), min(pair.speedup for pair in pairs)
    axes.axvline(mean, color="black", ls="--", lw=1)
    heading = f"{name}: geomean {mean:.2f}x, least {least:.2f}x"
    axes.set_title(heading, loc="left", fontsize=10, fontweight="bold")
