"""What a run prints: each row as it is measured, and then the ratios over all shapes."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from flashinfer_like.cli.bench.attention.contenders import OURS
from flashinfer_like.cli.bench.attention.trial import Row
from flashinfer_like.cli.measuring.text import cell, ratio, table

_GRADIENTS = ("dq", "dk", "dv")


def _title(row: Row) -> str:
    return f"{row.case}, {row.mask}" + (f", pages of {row.page_size}" if row.page_size else "")


def describe(row: Row, copy_rate: float | None) -> str:
    """A line for each contender. `copy_rate` is in bytes read and written per microsecond."""
    results = _GRADIENTS if row.backward else ("output",)
    header = ["microseconds", "TFLOP/s", *(f"{result} error" for result in results)]
    lines = [["", *header, *(["GB/s", "of copy", "of equal copy"] if copy_rate else [])]]
    flops = row.flops
    for name, time in row.times.items():
        errors = row.errors.get(name, [None] * len(results))
        line = [f"  {name}", f"{time:.1f}", f"{flops / time / 1e6:.4g}"]
        line += [cell(error, ".3e", "-") for error in errors]
        if copy_rate:
            rate = row.case.cache_bytes() / time
            shares = (rate / copy_rate, ratio(row.copy_time, time))
            line += [f"{rate / 1e3:.4g}", *(cell(share, ".1%", "-") for share in shares)]
        lines.append(line)
    text = f"{_title(row)}\n{table(lines)}"
    if slowdown := _paged_over_contiguous(row):
        text += f"\n  Ours takes {slowdown:.3f}x the time that it takes on contiguous keys."
    return text


def _paged_over_contiguous(row: Row) -> float | None:
    return ratio(row.times.get("ours"), row.contiguous_time)


def _summed_up(
    label: str, rows: Sequence[Row], ratios: Sequence[float | None], worst: Callable[..., float]
) -> Iterator[str]:
    """One line, with each mask's geomean where there are two, if any row has the ratio."""
    by_mask: dict[str, list[float]] = {}
    for row, value in zip(rows, ratios, strict=True):
        if value is not None:
            by_mask.setdefault(row.mask, []).append(value)
    if found := [value for values in by_mask.values() for value in values]:
        line = f"{label}: {statistics.geometric_mean(found):.3f}x (geomean of {len(found)})"
        line += f", worst {worst(found):.3f}x"
        for mask, values in by_mask.items() if len(by_mask) > 1 else ():
            line += f"; {mask} {statistics.geometric_mean(values):.3f}x, worst {worst(values):.3f}x"
        yield line


def _worst_error_ratio(name: str, rows: Sequence[Row]) -> Iterator[str]:
    ratios = []
    for row in rows:
        peers = [errors for other, errors in row.errors.items() if other not in OURS]
        for index, error in enumerate(row.errors.get(name, ()) if peers else ()):
            if least := min(errors[index] for errors in peers):
                result = _GRADIENTS[index] if row.backward else "the output"
                ratios.append((error / least, f"{result} of {_title(row)}"))
    if ratios:
        worst, where = max(ratios)
        yield f"Error of {name} over the most accurate peer's: at most {worst:.3f}x, in {where}"


def summarise(rows: Sequence[Row], names: Sequence[str]) -> str:
    lines: list[str] = []
    for ours in (name for name in names if name in OURS):
        others = {x: [row.times.get(x) for row in rows] for x in names if x not in OURS}
        others["the best peer"] = [row.best_peer for row in rows]
        for other, times in others.items():
            speeds = [ratio(x, row.times.get(ours)) for x, row in zip(times, rows, strict=True)]
            lines += _summed_up(f"Speed of {ours} over {other}", rows, speeds, min)
        lines += _worst_error_ratio(ours, rows)
    costs = [ratio(row.times.get("ours"), row.times.get("ours_quick")) for row in rows]
    lines += _summed_up("Time of ours (deterministic) over ours_quick", rows, costs, max)
    for size in dict.fromkeys(row.page_size for row in rows):
        costs = [_paged_over_contiguous(row) if row.page_size == size else None for row in rows]
        lines += _summed_up(f"Time on pages of {size} over contiguous keys", rows, costs, max)
    return "\n".join(lines)
