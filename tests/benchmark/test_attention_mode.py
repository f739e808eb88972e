"""The attention mode's backward pass, pages and windows, and how it calls FlashAttention-4."""

import csv
import re
import sys
import types

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from flashinfer_like import varlen_attention
from flashinfer_like.cli.bench import attention
from flashinfer_like.cli.bench.attention import backward, cache, report
from flashinfer_like.cli.bench.attention.trial import Row

SMALL = ["attention", "--device", "cpu", "--heads", "1/2", "--repeats", "1", "--head-size"]
CPU = torch.device("cpu")


def case(*lengths, **options):
    return attention.Case(attention.Shape(1, 2, lengths), 16, **options)


def fail(name, error):
    raise error


def run(tmp_path, *arguments):
    path = tmp_path / "new" / "results.csv"
    assert bench.main([*SMALL, *arguments, "--csv", str(path)]) == 0
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def fa4(monkeypatch):
    """A stand-in with FlashAttention-4's keywords and conventions. It lists the functions used."""
    used = []

    def attend(q, k, v, *offsets, window_size, **options):
        assert -1 not in window_size
        window = [-1 if side is None else side for side in window_size]
        return varlen_attention(q, k, v, *offsets, window_size=window, **options)

    def batched(q, k, v, *, causal, window_size):
        used.append("batched")
        rows = zip(q, k, v, strict=True)
        outputs = [attend(*x, None, causal=causal, window_size=window_size) for x in rows]
        return torch.stack(outputs), None

    def varlen(
        q, k, v, *, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, page_table=None, **rest
    ):
        used.append("varlen" if page_table is None else "paged")
        keys = cu_seqlens_k.diff() if page_table is None else rest["seqused_k"]
        assert (max_seqlen_q, max_seqlen_k) == (cu_seqlens_q.diff().max(), keys.max())
        assert all(x is None or x.dtype == torch.int32 for x in (cu_seqlens_q, keys, page_table))
        return attend(q, k, v, cu_seqlens_q, cu_seqlens_k, block_table=page_table, **rest), None

    module = types.SimpleNamespace(flash_attn_func=batched, flash_attn_varlen_func=varlen)
    monkeypatch.setitem(sys.modules, "flash_attn.cute", module)
    return used


def test_the_backward_pass_gives_each_contender_s_time_and_three_errors(tmp_path, capsys, fa4):
    rows = run(tmp_path, "16", "--backward", "--lengths", "9x2", "9+3", "--peers", "fa4", "flash")
    assert list(dict.fromkeys(fa4)) == ["batched", "varlen"]
    assert [bool(row["flash_us"]) for row in rows] == [True, True, False, False]
    for name in ("ours", "ours_quick", "fa4"):
        errors = [float(x) for row in rows for x in row[f"{name}_error"].split()]
        assert len(errors) == 12 and 0 < min(errors) <= max(errors) < 2**-7
    assert re.search(r"ours_quick over the best peer: .*geomean of 4", capsys.readouterr().out)


def test_the_harness_adds_no_work_to_a_backward_pass():
    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            if not operator.is_view:
                seen.append(operator.__name__)
            return operator(*arguments, **keywords or {})

    seen = []
    passes = backward.backward_passes(["flash"], case(9, 9).inputs(CPU), (9, 9), True, fail)
    with Operators():
        passes["flash"]()
    assert seen == ["_scaled_dot_product_flash_attention_for_cpu_backward.default"]


def test_a_wrong_gradient_is_named_and_fails_the_run(monkeypatch):
    def forgetful(inputs, lengths, causal, window):
        q, k, v, offsets = inputs
        return lambda: varlen_attention(q, k.detach() + 0 * k, v, offsets, causal=causal)

    monkeypatch.setitem(attention.CONTENDERS, "ours", forgetful)
    dq, dk, dv = attention.gradient_errors(["ours"], case(9).inputs(CPU), (9,), True, fail)["ours"]
    assert dk == 1 and max(dq, dv) < 2**-7
    assert bench.main([*SMALL, "16", "--backward", "--lengths", "9", "--peers"]) == 1


def test_a_missing_peer_is_reported_and_the_run_goes_on(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_attn.cute", None)
    rows = run(tmp_path, "16", "--lengths", "9", "--peers", "fa4", "flash", "--no-errors")
    assert "flash-attn-4" in capsys.readouterr().err
    assert [(row["fa4_us"], row["flash_error"]) for row in rows] == [("", "")] * 2
    assert all(row["best_us"] == row["flash_us"] != "" for row in rows)


@pytest.mark.parametrize(
    "mode", [[], ["--backward"], ["--pages", "16"], ["--pages", "16", "32", "--queries", "5"]]
)
def test_every_mode_takes_a_window_and_a_value_size(tmp_path, fa4, mode):
    rows = run(tmp_path, "24/8", "--lengths", "70+3", "--window", "7", "--peers", "fa4", *mode)
    assert ("paged" in fa4) == ("--pages" in mode)
    assert [row["page_size"] for row in rows] == ["", *mode[1:3]] * 2
    for row in rows:
        assert (row["head_size"], row["value_size"], row["window"]) == ("24", "8", "7")
        assert row["ours_error"] and row["fa4_error"] and row["fa4_us"]


def test_pages_are_shuffled_and_hold_the_same_keys():
    _, k, v, offsets = case(70, 3).inputs(CPU)
    pages = cache.paged(cache.Cache(k, v, offsets), (70, 3), 16)
    assert pages.table[0].diff().ne(1).any() and pages.counts.tolist() == [70, 3]
    assert pages.v[pages.table[0]].flatten(0, 1)[:70].equal(v[:70])


@pytest.mark.parametrize(
    ("options", "causal", "pairs", "keys"),
    [
        ({}, True, 21, 6),
        ({}, False, 36, 6),
        ({"window": 1}, True, 11, 6),
        ({"queries": 2}, True, 11, 6),
        ({"queries": 2, "window": 1}, False, 5, 3),
    ],
)
def test_work_counts_only_what_the_mask_leaves(options, causal, pairs, keys):
    found = case(6, value_size=8, **options)
    assert found.flops(causal) == 2 * 2 * pairs * (16 + 8)
    assert found.flops(causal, backward=True) == 2 * 2 * pairs * (3 * 16 + 2 * 8)
    assert found.cache_bytes() == 2 * keys * (16 + 8)


def test_the_summary_takes_each_shape_s_best_peer():
    names = "ours", "ours_quick", "fa4", "cudnn"
    errors = {"ours": (2, 3, 1), "fa4": (2, 4, 1), "cudnn": (4, 2, 1)}
    rows = [
        Row(case(9), "causal", dict(zip(names, times, strict=True)), errors, backward=True)
        for times in ((2, 1, 8, 16), (8, 1, 64, 2))
    ]
    assert {
        "Speed of ours over fa4: 5.657x (geomean of 2), worst 4.000x",
        "Speed of ours over the best peer: 1.000x (geomean of 2), worst 0.250x",
        "Speed of ours_quick over the best peer: 4.000x (geomean of 2), worst 2.000x",
        "Time of ours (deterministic) over ours_quick: 4.000x (geomean of 2), worst 8.000x",
        "Error of ours over the most accurate peer's: at most 1.500x, in dk of 1/2 9 of 16, causal",
    } <= set(report.summarise(rows, names).splitlines())


def test_a_paged_row_is_compared_with_contiguous_keys_and_with_a_copy():
    figures = {"page_size": 16, "contiguous_time": 1.6, "copy_time": 1.5}
    row = Row(case(1000, queries=1), "causal", {"ours": 2.0}, {}, **figures)
    _, _, ours, note = report.describe(row, copy_rate=64e3).splitlines()
    assert ours.split()[-3:] == ["32", "50.0%", "75.0%"] and "1.250x" in note
    assert "pages of 16 over contiguous keys: 1.250x" in report.summarise([row], ["ours"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pages 24", "multiples of 16"),
        ("--queries 0", "at least 1"),
        ("--window -2", "-1 for no window"),
        ("--head-size 192/", "like 128"),
        ("--backward --pages 16", "leave out --backward"),
        ("--backward --peers flex", "forward pass only"),
        ("--queries 1 --peers cudnn", "the only peer is fa4"),
        ("--csv .", "Is a directory"),
    ],
)
def test_bad_options_are_refused(capsys, arguments, message):
    with pytest.raises(SystemExit):
        bench.main(["attention", *arguments.split()])
    assert message in capsys.readouterr().err
