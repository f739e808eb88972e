"""Compares two columns of attention's result files by their TFLOP/s."""

import statistics
from collections.abc import Mapping, Sequence

from flashinfer_like.cli.bench.attention.cases import MASKS
from flashinfer_like.cli.bench.attention.results import Column, Key
from flashinfer_like.cli.measuring.text import table

_LISTED = 5


def report(old: Column, new: Column) -> str:
    """Every shape with a time on both sides, the geomeans, and the largest gains and losses."""
    if old.direction != new.direction:
        raise ValueError(
            f"the old file has the {old.direction} pass and the new one the {new.direction} pass; "
            "measure both with --backward, or both without"
        )
    rates = {}
    for key, after in new.times.items():
        if after and (before := old.times.get(key)):
            flops = key.case.flops(MASKS[key.mask], new.direction == "backward")
            rates[key] = flops / before / 1e6, flops / after / 1e6
    if not rates:
        raise ValueError("no shape has a time on both sides")

    def listed(title: str, lines: Mapping[str, Sequence[float]]) -> str:
        cells = ((x, f"{a:.4g}", f"{b:.4g}", f"{b / a:.3f}x") for x, (a, b) in lines.items())
        return table([(title, "old TFLOP/s", "new TFLOP/s", "speed-up"), *cells])

    def extremes(kind: str, keys: Sequence[Key]) -> str:
        lines = {str(key): rates[key] for key in keys[:_LISTED]}
        return listed(f"largest {kind}", lines) if lines else f"No {kind}."

    groups = {mask: [rates[key] for key in rates if key.mask == mask] for mask in MASKS}
    groups = {**groups, "all": list(rates.values())} if all(groups.values()) else groups
    means = {
        f"{name} ({len(group)})": [statistics.geometric_mean(x) for x in zip(*group, strict=True)]
        for name, group in groups.items()
        if group
    }
    ranked = sorted(rates, key=lambda key: rates[key][1] / rates[key][0])
    sections = [
        listed(f"{new.direction} pass", {str(key): pair for key, pair in rates.items()}),
        listed("geomean", means),
        extremes("gains", [key for key in reversed(ranked) if rates[key][1] > rates[key][0]]),
        extremes("losses", [key for key in ranked if rates[key][1] < rates[key][0]]),
    ]
    if unmatched := [f"  {key}" for key in old.times | new.times if key not in rates]:
        sections.append("\n".join(["Left out for want of a time on one side:", *unmatched]))
    return "\n\n".join(sections)
