"""tools/compare.py, on files that the benchmark's own writer made."""

import sys

import pytest

import compare
from flashinfer_like.cli.bench.results import Result, ResultWriter
from flashinfer_like.cli.measuring.shapes import Shape


def results(path, ours, peer=120.0, device="A card"):
    """One shape for each of our times, by its length. None is a failed call."""
    with path.open("w", newline="") as file:
        writer = ResultWriter(file, ["ours", "fla"], device)
        for length, time in ours.items():
            times = {"ours": time} if time else {}
            writer.write(Result(Shape(2, 8, (length,), "grid"), "mixed", times, {"fla": peer}))
    return str(path)


def sections(capsys, *arguments):
    assert compare.main(arguments) == 0
    parts = capsys.readouterr().out.split("\n\n")
    return [[line.split() for line in part.splitlines()] for part in parts]


def test_one_file_compares_us_with_the_best_peer(tmp_path, capsys):
    path = results(tmp_path / "a.csv", {1: 240, 2: 60, 3: 15, 4: None})
    _, (names, row), gains, losses, note = sections(capsys, path)
    figures = dict(zip(names[1:], row[3:], strict=True))
    expected = {"shapes": "3", "slower": "1", "geomean": "2.000x", "median": "2.000x"}
    assert figures == expected | {
        "least": "0.500x",
        "10%": "0.800x",
        "90%": "6.800x",
        "most": "8.000x",
    }
    assert [line[-1] for line in gains[1:] + losses[1:]] == ["8.000x", "2.000x", "0.500x"]
    assert note[0][-1] == "1"


def test_two_files_are_matched_by_shape_and_five_of_each_extreme_are_listed(tmp_path, capsys):
    old = results(tmp_path / "old.csv", {n: 10 * n for n in range(1, 16)})
    new = results(tmp_path / "new.csv", dict.fromkeys(range(16, 0, -1), 80), device="Another")
    _, _, gains, losses, _, note = sections(capsys, old, new)
    assert [line[4] for line in gains[1:]] == ["15", "14", "13", "12", "11"]
    assert [line[4] for line in losses[1:]] == ["1", "2", "3", "4", "5"]
    assert "different" in note[0]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("ours_us", "theirs_us", "no times for ours; it has theirs, fla, best, floor"),
        ("key_heads", "heads", "no column 'key_heads'"),
        ("60.0", "0.0", "line 2: ours_us is '0.0'; it must be a positive"),
        ("60.0", "nan", "line 2: ours_us is 'nan'; it must be a positive"),
        ("60.0", "", "no shape has a time on both sides"),
        ("card,1", "card,2", "format '2'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, capsys, before, after, message):
    path = tmp_path / "a.csv"
    results(path, {64: 60})
    path.write_text(path.read_text().replace(before, after))
    assert compare.main([str(path)]) == 1
    assert message in capsys.readouterr().err


def test_the_chart_shows_the_set_its_geomean_and_each_shape(tmp_path):
    pytest.importorskip("matplotlib")
    path, chart = results(tmp_path / "a.csv", {777: 60, 999: 15}), tmp_path / "new" / "chart.svg"
    assert compare.main([path, "--chart", str(chart)]) == 0
    for text in ("grid, mixed gates: geomean 4.00x", "A card", "-- 777 --", "-- 999 --", "2/8"):
        assert text in chart.read_text()


def test_a_chart_without_matplotlib_names_the_remedy(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "flashinfer_like.cli.compare.chart", None)
    path = results(tmp_path / "a.csv", {64: 60})
    assert compare.main([path, "--chart", str(tmp_path / "chart.png")]) == 1
    assert "pip install matplotlib" in capsys.readouterr().err
