"""Each reader of result files, on a file as a spreadsheet or a person leaves it."""

import io

import pytest

from flashinfer_like.cli.bench.attention import Case
from flashinfer_like.cli.bench.attention import results as attention
from flashinfer_like.cli.bench.attention.trial import Row
from flashinfer_like.cli.bench.results import Baseline, Result, ResultWriter
from flashinfer_like.cli.compare import gdn as comparison
from flashinfer_like.cli.measuring.shapes import Shape

SHAPES = [Shape(2, 8, (length,)) for length in (64, 100)]


def of_gdn(file):
    writer = ResultWriter(file, ["ours", "fla"], "A card")
    for shape, time in zip(SHAPES, (60.5, 70.5), strict=True):
        writer.write(Result(shape, "mixed", {"ours": 1.0}, {"fla": time}))


def of_attention(file):
    writer = attention.Writer(file, ["ours", "fa4"], "bf16", "A card")
    for shape, time in zip(SHAPES, (60.5, 70.5), strict=True):
        writer.write(Row(Case(shape, 128), "full", {"ours": 1.0, "fa4": time}, {}, False))


READERS = {
    "compare": (of_gdn, lambda path: comparison.read_column(path, "best").times.values()),
    "baseline": (of_gdn, lambda path: map(Baseline(path).get, SHAPES)),
    "attention": (of_attention, lambda path: attention.read_column(path, "best").times.values()),
}


@pytest.fixture(params=READERS)
def read(request, tmp_path):
    """Gives the best times in the file that `edit` makes of the header and the two rows."""
    write, times = READERS[request.param]

    def run(edit, **saving):
        write(text := io.StringIO())
        path = tmp_path / "results.csv"
        path.write_text("\n".join(edit(text.getvalue().splitlines())), **saving)
        return list(times(path))

    return run


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: ["", lines[0], ",,,,", lines[1], "  ", lines[2], ",,,,", ""],
        lambda lines: [f"{line},," for line in lines],
        lambda lines: [line.replace(",", " , ") for line in lines],
        lambda lines: ['"{}"'.format(line.replace(",", '","')) for line in lines],
        lambda lines: [lines[0].upper(), *lines[1:]],
        lambda lines: [*lines[:2], lines[0], lines[2]],
        lambda lines: [*lines[:2], f"\ufeff{lines[0]}", lines[2]],
    ],
    ids=["blank rows", "empty columns", "spaces", "quotes", "capitals", "joined", "two marks"],
)
def test_a_resaved_file_gives_the_same_times(read, edit):
    assert read(edit, encoding="utf-8-sig", newline="\r\n") == [60.5, 70.5]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines, lines[1]], "line 4: line 2 has the same shape, 2/8 64"),
        (lambda lines: [x.replace(",", ";").replace(".", ",") for x in lines], "has semicolons"),
        (lambda lines: [x.replace(",", "\t") for x in lines], "has tabs between"),
        (lambda lines: ["Results of May,,", "", *lines], "its header on line 3; delete what"),
        (lambda lines: lines[1:], "must start with the header"),
        (lambda lines: [x.replace("60.5", "60,5") for x in lines], "line 2: it does not have"),
        (lambda lines: [*lines[:2], lines[2][:-12]], "line 3: it does not have"),
        (lambda lines: [x.replace("70.5", "n/a") for x in lines], "line 3: best_us is 'n/a"),
        (lambda lines: lines[:1], "a header and no rows"),
        (lambda lines: [], "is empty"),
    ],
)
def test_any_other_change_is_refused_with_its_cause(read, edit, message):
    with pytest.raises(ValueError, match=message):
        read(edit)


def test_another_encoding_is_named(read):
    with pytest.raises(ValueError, match="not CSV in UTF-8"):
        read(list, encoding="utf-16")
