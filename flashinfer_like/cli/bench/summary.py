"""The tables that close a run."""

import statistics
from collections.abc import Callable, Sequence

import torch

from flashinfer_like.cli.bench.results import Result
from flashinfer_like.cli.measuring.text import cell, ratio, table
from flashinfer_like.reference import relative_error

# Two right answers in bf16 lie about 1e-2 apart at most.
AGREEMENT = 3e-2


def largest_difference(results: Sequence[Sequence[torch.Tensor]]) -> float:
    """Relative L2, between each contender's tensors and the first's. A NaN is kept."""
    pairs = (pair for other in results[1:] for pair in zip(other, results[0], strict=True))
    return float(torch.tensor([0.0, *(relative_error(*pair) for pair in pairs)]).max())


def _auto_over_forced(result: Result) -> float | None:
    forced = [result.ours[name] for name in ("ours_plain", "ours_cp") if name in result.ours]
    return ratio(result.ours.get("ours"), min(forced, default=None))


def _fused_over_unfused(result: Result) -> float | None:
    if result.shape.fused:
        return None
    return ratio(result.ours.get("ours_fused"), result.ours.get("ours"))


def _unhinted_over_hinted(result: Result) -> float | None:
    return ratio(result.ours.get("ours_no_hint"), result.ours.get("ours"))


def _portable_speedup(result: Result) -> float | None:
    return ratio(result.best_peer, result.ours.get("ours_portable"))


# Title, ratio, and the function that picks the worst ratio.
_RATIOS: list[tuple[str, Callable[[Result], float | None], Callable[..., tuple[float, str]]]] = [
    ("Speed-up over the best peer", lambda result: result.speedup, min),
    ("Speed-up of the portable kernel over the best peer", _portable_speedup, min),
    ("Time over the floor", lambda result: ratio(result.ours.get("ours"), result.floor), max),
    ("Time of auto over the better forced route", _auto_over_forced, max),
    ("Time with the fused options over without", _fused_over_unfused, max),
    ("Time without max_seqlen over with", _unhinted_over_hinted, max),
]


def _groups(results: Sequence[Result]) -> dict[tuple[str, str], list[Result]]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        names = [result.shape.set_name]
        if names == ["grid"]:
            names.append("grid, full" if result.shape.full else "grid, sparse")
        for name in names:
            groups.setdefault((name, result.gates), []).append(result)
    return dict(sorted(groups.items()))


def summarise(results: Sequence[Result]) -> str:
    """Geomean and worst shape per set, for each ratio that was measured."""
    sections = []
    for title, ratio_of, pick_worst in _RATIOS:
        rows = [("set", "gates", "shapes", "geomean", "worst", "at")]
        for (name, gates), group in _groups(results).items():
            ratios = [(r, str(result.shape)) for result in group if (r := ratio_of(result))]
            if ratios:
                geomean = statistics.geometric_mean(r for r, _ in ratios)
                worst, where = pick_worst(ratios)
                counted = f"{len(ratios)}/{len(group)}"
                rows.append((name, gates, counted, f"{geomean:.3f}x", f"{worst:.3f}x", where))
        if len(rows) > 1:
            sections.append(f"{title}\n{table(rows)}")
    return "\n\n".join(sections)


def disagreements(results: Sequence[Result]) -> list[str]:
    return [
        f"{result.shape}, {result.gates}: {name} differs by {difference:.1e}"
        for result in results
        for name, difference in result.differences.items()
        if difference > AGREEMENT
    ]


def list_times(results: Sequence[Result], names: Sequence[str]) -> str:
    rows = [("microseconds", "gates", *names, "floor", "speed-up")]
    for result in results:
        times = (*map((result.ours | result.peers).get, names), result.floor)
        cells = (cell(time, ".1f", "-") for time in times)
        rows.append((str(result.shape), result.gates, *cells, cell(result.speedup, ".2f", "-")))
    return table(rows)
