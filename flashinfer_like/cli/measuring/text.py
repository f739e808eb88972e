"""Figures as text, where any of them may be missing."""

from collections.abc import Iterable, Sequence


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def cell(value: float | None, spec: str, missing: str = "") -> str:
    return missing if value is None else format(value, spec)


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
