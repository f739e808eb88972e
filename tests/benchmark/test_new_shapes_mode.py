"""The benchmark's mode for shapes never seen before."""

import pytest

import bench
from flashinfer_like.cli.bench import new_shapes
from flashinfer_like.cli.measuring.shapes import Shape

SMALL = ["new-shapes", "--device", "cpu", "--heads", "1/1", "--head-size", "8", "--peers"]


def test_each_operation_gets_a_row(capsys):
    assert bench.main([*SMALL, "--lengths", "200", "--repeats", "1"]) == 0
    rows = capsys.readouterr().out.strip().splitlines()[-6:]
    assert {row.split(",")[0] for row in rows} >= {"prefill", "decode", "KDA", "attention"}
    assert all(float(row.split()[-1]) > 0 for row in rows)


def test_batches_have_the_token_counts_asked_for_and_many_sequence_counts():
    shapes = new_shapes.draw(Shape(1, 1, (9,)), range(1, 300), 64)
    assert [shape.tokens for shape in shapes] == list(range(1, 300))
    assert min(min(shape.lengths) for shape in shapes) == 1
    assert len({len(shape.lengths) for shape in shapes}) > 30


def test_too_few_tokens_for_the_repeats_are_refused(capsys):
    with pytest.raises(SystemExit):
        bench.main([*SMALL, "--lengths", "100"])
    assert "different token counts" in capsys.readouterr().err
