"""The benchmark's bookkeeping. No test here depends on how long anything takes."""

import csv
import importlib.util
import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from flashinfer_like.cli.bench import accuracy, floor, peers
from flashinfer_like.cli.bench.contenders import OURS, Contender, Failures
from flashinfer_like.cli.bench.results import Baseline, Result
from flashinfer_like.cli.bench.summary import summarise
from flashinfer_like.cli.measuring import timing
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import (
    SETS,
    Shape,
    format_lengths,
    irregular,
    parse_lengths,
)
from flashinfer_like.reference import relative_error

SMALL = ["--device", "cpu", "--heads", "1/2", "--lengths", "70+3x2", "--repeats", "1"]
HEADER = "set,key_heads,value_heads,lengths,best_us"


def speed_row(tmp_path, *options, status=0):
    path = tmp_path / "new folder" / "results.csv"
    assert bench.main([*SMALL, "--csv", str(path), *options]) == status
    (row,) = csv.DictReader(path.read_text().splitlines())
    return row


def install_peer(monkeypatch, bind):
    monkeypatch.setitem(peers.PEERS, "fla", ("fla", "cpu", lambda: [Contender("fla", bind)]))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([1, 37, 8192]), min_size=1))
def test_lengths_survive_their_notation(lengths):
    assert parse_lengths(format_lengths(lengths)) == tuple(lengths)


def test_another_head_size_is_measured_and_kept_apart(tmp_path, monkeypatch, capsys):
    seen = []

    def bind(arguments):
        seen.append(arguments["initial_state"].shape)
        return OURS["auto"].bind(arguments)

    install_peer(monkeypatch, bind)
    row = speed_row(tmp_path, "--head-size", "32/64", "--ours", "portable", "--peers", "fla")
    assert seen == [(3, 2, 64, 32)] and row["head_size"] == "32/64" and row["ours_portable_us"]
    assert "Speed-up of the portable kernel" in capsys.readouterr().out
    baseline = Baseline(tmp_path / "new folder" / "results.csv")
    assert baseline.get(Shape(1, 2, (70, 3, 3), head_sizes=(32, 64)))
    assert baseline.get(Shape(1, 2, (70, 3, 3))) is None


def test_the_sets_have_their_sizes():
    sizes = {"grid": 120, "full": 39, "sparse": 81, "serving": 48, "engine_step": 9}
    assert {name: len(set(SETS[name])) for name in sizes} == sizes
    assert irregular() == SETS["irregular"] != irregular(seed=1)
    assert all(5_000 <= shape.tokens <= 20_000 and min(shape.lengths) > 0 for shape in irregular())


def test_the_floor_is_the_slower_of_memory_and_tensor_cores():
    shape = Shape(16, 64, (4096, 4096))
    memory = 8192 * (512 * 16 + 520 * 64) + 2 * 64 * 131072
    work = 128 * (8.39e6 * 64 + 2.10e6 * 16)
    assert floor.floor_us(shape, "NVIDIA H100 80GB HBM3") == pytest.approx(memory / 3.0e6)
    assert floor.floor_us(shape, "NVIDIA H200") == pytest.approx(work / 790e6, rel=1e-3)
    assert floor.floor_us(shape, "NVIDIA A100") is None


@pytest.mark.parametrize("gates", ["mixed", "none"])
def test_fused_arguments_pose_the_same_problem(gates):
    shape = Shape(2, 4, (70, 3))
    inputs = Inputs([shape, Shape(1, 8, (100,))], "cpu")
    plain = inputs.arguments(shape, gates)
    assert bool((plain["g"] == 1).all()) == (gates == "none")
    output, state = (x.clone() for x in OURS["auto"].bind(plain)())
    fused = inputs.arguments(shape, gates, fused=True)
    fused_output, pool = OURS["auto"].bind(fused)()
    assert relative_error(fused_output, output) < 5e-3
    assert relative_error(pool[fused["state_indices"]], state) < 5e-3


def test_the_summary_gives_geomean_and_worst_per_group():
    def result(lengths, auto, peer):
        times = {"ours": auto, "ours_plain": 10.0, "ours_cp": 40.0}
        return Result(Shape(2, 8, lengths, "grid"), "none", times, {"a": peer, "b": 999.0})

    text = summarise([result((64,), 10, 80), result((128,), 20, 40), result((64,) * 16, 10, 5)])
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert rows[2:5] == [
        "grid none 3/3 2.000x 0.500x 2/8 64x16",
        "grid, full none 1/1 0.500x 0.500x 2/8 64x16",
        "grid, sparse none 2/2 4.000x 2.000x 2/8 128",
    ]
    assert rows[8] == "grid none 3/3 1.260x 2.000x 2/8 128"


def test_a_baseline_stands_in_for_peers_and_a_result_serves_as_one(tmp_path):
    path = tmp_path / "baseline.csv"
    path.write_text(f"{HEADER}\nserving,1,2,70+3+3,500\nengine_step,1,2,70+3x2,1\n")
    row = speed_row(tmp_path, "--peers", "--baseline", str(path), "--ours", *OURS)
    assert list(row.values())[:4] == ["custom", "1", "2", "70+3x2"]
    assert row["baseline_us"] == row["best_us"] == "500.0"
    assert float(row["speedup"]) == pytest.approx(500 / float(row["ours_us"]), rel=0.01, abs=1e-3)
    assert Baseline(tmp_path / "new folder" / "results.csv").get(Shape(1, 2, (70, 3, 3))) == 500


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("set,lengths\ngrid,64\n", "no column 'key_heads'"),
        (f"{HEADER}\ngrid,1,2,64,fast\n", "line 2"),
        (f"{HEADER},format\ngrid,1,2,64,1,2\n", "format '2'"),
    ],
)
def test_a_damaged_baseline_is_refused(tmp_path, text, cause):
    (tmp_path / "baseline.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        Baseline(tmp_path / "baseline.csv")


@pytest.mark.parametrize("option", [("--lengths", "64x"), ("--lengths", "0"), ("--heads", "3/8")])
def test_a_bad_shape_is_named(option, capsys):
    with pytest.raises(SystemExit):
        bench.main([*SMALL, *option])
    assert repr(option[1]) in capsys.readouterr().err


def test_a_failing_peer_costs_only_its_column(tmp_path, monkeypatch, capsys):
    install_peer(monkeypatch, lambda arguments: lambda: 1 / 0)
    row = speed_row(tmp_path, "--peers", "fla")
    assert row["ours_us"] and not row["fla_us"]
    assert "fla failed: ZeroDivisionError" in capsys.readouterr().err


def test_a_contender_that_writes_nothing_is_caught(tmp_path, monkeypatch):
    install_peer(monkeypatch, lambda arguments: lambda: (arguments["output"], None))
    assert speed_row(tmp_path, "--peers", "fla", status=1)["difference"] == "inf"


@pytest.mark.parametrize("case", accuracy.CASES, ids=str)
def test_accuracy_cases_leave_only_bf16_rounding_on_the_cpu(case):
    shape = Shape(1, 2, (130, 5))
    arguments = case.arguments(Inputs([shape], "cpu"), shape)
    cosine = torch.cosine_similarity(*arguments["k"][:2, 0].float(), dim=0)
    assert (cosine > 0.99) == (case.keys == "repeated")
    output, state = accuracy.errors([OURS["auto"]], arguments, Failures())["ours"]
    assert 1e-3 < output < 2e-3 and 0 < state < 1e-5


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
@pytest.mark.parametrize("fused", [False, True])
def test_the_batched_convention_gives_our_answer(fused):
    shape = Shape(1, 2, (70, 3))
    ours, theirs = (
        contender.bind(Inputs([shape], "cpu").arguments(shape, fused=fused))()
        for contender in (OURS["auto"], *peers.load(["transformers"]))
    )
    assert max(map(relative_error, theirs, ours)) < 5e-3


def test_no_call_follows_the_same_one_in_most_rounds():
    orders = timing.round_orders("abcdefg", 15)
    assert all(sorted(order) == list("abcdefg") for order in orders)
    neighbours = list(itertools.pairwise(itertools.chain(*orders)))
    assert max(map(neighbours.count, neighbours)) < 15 / 2


@pytest.mark.parametrize("freed, least, most", [(0, 0, 0), (40 << 30, 0.083, 1)])
def test_the_timer_waits_while_freed_memory_is_cleared(monkeypatch, freed, least, most):
    """An H100's copies stay slow for 83 ms after 40 GiB are freed."""
    reserved, pauses = [freed, 30 << 30], []
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: sum(reserved))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: reserved.pop(0))
    monkeypatch.setattr(timing.time, "sleep", pauses.append)
    timing.release_cached_memory()
    assert reserved == [30 << 30] and least <= sum(pauses) <= most
