"""tools/compare.py, on files that the attention mode's own writer made."""

import pytest

import compare
from flashinfer_like.cli.bench.attention import Case, Shape
from flashinfer_like.cli.bench.attention.results import Writer
from flashinfer_like.cli.bench.attention.trial import Row
from flashinfer_like.cli.bench.results import ResultWriter


def results(path, ours, backward=True):
    """One shape for each of our times, by its count of sequences. Each is 1e10 FLOPs backward."""
    with path.open("w", newline="") as file:
        writer = Writer(file, ["ours", "fa4"], "bf16", "A card")
        for sequences, time in ours.items():
            case = Case(Shape(2, 10, (1000,) * sequences), 100)
            writer.write(Row(case, "full", {"ours": time, "fa4": 40.0}, {}, backward))
    return str(path)


def figures(capsys, *arguments):
    """Each section's rows, cut to their last three cells."""
    assert compare.main(arguments) == 0
    parts = capsys.readouterr().out.split("\n\n")[1:]
    return [[" ".join(line.split()[-3:]) for line in part.splitlines()[1:]] for part in parts]


def refusal(capsys, *arguments):
    assert compare.main(arguments) == 1
    return capsys.readouterr().err


def test_two_files_give_rates_their_geomean_and_the_extremes(tmp_path, capsys):
    old = results(tmp_path / "old.csv", {1: 100, 2: 100, 4: 100, 5: 100})
    new = results(tmp_path / "new.csv", {4: 200, 2: 12.5, 1: 50})
    shapes, mean, gains, losses, left_out = figures(capsys, old, new)
    assert shapes == ["400 200 0.500x", "200 1600 8.000x", "100 200 2.000x"]
    assert (mean, gains, losses) == (["200 400 2.000x"], shapes[1:], shapes[:1])
    assert len(left_out) == 1


def test_one_file_compares_us_with_the_best_peer_at_its_own_pass_s_work(tmp_path, capsys):
    path = results(tmp_path / "a.csv", {1: 20}, backward=False)
    assert figures(capsys, path)[0] == ["100 200 2.000x"]


def test_a_file_may_be_resaved_or_joined_to_another(tmp_path, capsys):
    paths = tmp_path / "a.csv", tmp_path / "b.csv"
    results(paths[0], {1: 20})
    results(paths[1], {2: 20})
    text = "\n".join(path.read_text() for path in paths)
    paths[0].write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert figures(capsys, str(paths[0]))[0] == ["250 500 2.000x", "500 1000 2.000x"]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("1000x2", "1000", "line 3: line 2 has the same shape"),
        ("backward,2,10,100,100,1000x2", "forward,2,10,100,100,1000x2", "line 3: the file mixes"),
        ("ours_us", "theirs_us", "no times for ours; it has theirs, fa4, best"),
        ("fa4_us", "ours_us", "two columns named 'ours_us'"),
        (",", ";", "with commas between the names"),
        ("60.00", "60,00", "line 2: it does not have the header's 18 cells"),
        ("60.00", "nan", "line 2: ours_us is 'nan'"),
        ("1000,,", "1000,,-4", "line 2: window is '-4'"),
        ("full", "dense", "mask is 'dense'; it must be causal or full"),
        ("attention-1", "attention-2", "format is 'attention-2'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, capsys, before, after, message):
    path = tmp_path / "a.csv"
    results(path, {1: 60, 2: 70})
    path.write_text(path.read_text().replace(before, after))
    assert message in refusal(capsys, str(path))


def test_files_that_cannot_be_compared_are_refused_with_the_cause(tmp_path, capsys):
    path, gdn = results(tmp_path / "a.csv", {1: 60}), tmp_path / "gdn.csv"
    with gdn.open("w") as file:
        ResultWriter(file, ["ours"], "A card")
    for arguments, message in (
        ([results(tmp_path / "b.csv", {1: 60}, False)], "the new one the forward pass"),
        ([results(tmp_path / "c.csv", {2: 60})], "no shape has a time on both sides"),
        ([results(tmp_path / "d.csv", {})], "a header and no rows"),
        ([str(gdn)], f"{path} holds results of attention, and {gdn} does not"),
        (["--chart", str(tmp_path / "a.png")], "--chart draws results of GDN"),
    ):
        assert message in refusal(capsys, path, *arguments)
