"""Programs written against the release keep working, and the files that it wrote keep opening."""

import argparse
import dataclasses
import json
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
import torch

import compare
import released
from flashinfer_like import BuildError, cli, tuning_file
from flashinfer_like.cli.bench.results import Baseline
from flashinfer_like.cli.compare.gdn import read_column
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill
from released.surface import breaks, describe, describe_command, describe_operator
from toy_project import REPOSITORY

RELEASED = json.loads((released.FOLDER / "surface.json").read_text())


def test_the_released_surface_still_holds():
    command = [sys.executable, released.FOLDER / "surface.py", REPOSITORY]
    today = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    found = breaks(RELEASED, today)
    assert not found, "\n".join(found)
    assert BuildError("cause", "remedy").log_path is None  # No class shows this attribute.


def function(parameters):
    return describe("f", eval(f"lambda {parameters}: None"))


def operator(schema):
    return describe_operator(torch._C.parse_schema(f"space::{schema}"))


def command(*flags, word="run", **options):
    parser = argparse.ArgumentParser()
    subparser = parser.add_subparsers().add_parser(word)
    for flag in flags:
        subparser.add_argument(*flag.split(), **options)
    return describe_command("tool", parser)


def record(*fields, frozen=True, **members):
    return describe("C", dataclasses.make_dataclass("C", fields, namespace=members, frozen=frozen))


def row(*fields):
    return describe("C", NamedTuple("C", [(field, int) for field in fields]))


def changed(name, **facts):
    return RELEASED | {name: RELEASED[name] | facts}


FUNCTION = function("a, b=1, *, c=2")
OPERATOR = operator("f(Tensor a, Tensor(a!) b, int c=1) -> ()")
COMMAND = command("-a --all", default="x", choices="xy")
RECORD = record("a", "b", size=property(len), run=lambda self, fast=True: None)
SCRIPT = "entry point flashinfer-like in console_scripts"


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (FUNCTION, {}, "f is gone"),
        (FUNCTION, function("a, b=1"), "f(c) is gone"),
        (FUNCTION, function("x, b=1, *, c=2"), "f(a) is gone"),
        (FUNCTION, function("a, c=2, b=1"), "f(b): position was 1, and is 2"),
        (FUNCTION, function("a, *, b=1, c=2"), "f(b): position was 1, and is None"),
        (FUNCTION, function("a, /, b=1, *, c=2"), "f(a): keyword"),
        (FUNCTION, function("a, b=True, *, c=2"), "f(b): default was 1, and is True"),
        (FUNCTION, function("a, b, *, c=2"), "f(b) is now required"),
        (FUNCTION, function("a, b=1, *, c=2, d"), "f(d) is now required"),
        (function("**rest"), function(""), "f(**) is gone"),
        (RECORD, record("a", "b", size=property(len)), "C.run is gone"),
        (RECORD, record("a", "b", size=lambda self: 0), "C.size: kind was attribute"),
        (RECORD, record("a", "b", run=lambda self, fast=False: None), "C.run(fast): default"),
        (RECORD, record("b", "a"), "C(a): position"),
        (RECORD, record("a"), "C.b is gone"),
        (RECORD, record("a", "b", frozen=False), "C: bases"),
        (row("a", "b"), row("b", "a"), "C(a): position"),
        (row("a", "b"), record("a", "b"), "C: bases"),
        (describe("N", 64), describe("N", 32), "N: value was 64"),
        (describe("T", ("a", "b")), describe("T", ("a",)), "T: members"),
        (OPERATOR, operator("g(Tensor a, Tensor(a!) b, int c=1) -> ()"), "f.default is gone"),
        (OPERATOR, operator("f(Tensor(a!) b, Tensor a, int c=1) -> ()"), "(a): position"),
        (OPERATOR, operator("f(Tensor a, Tensor b, int c=1) -> ()"), "(b): type"),
        (OPERATOR, operator("f(Tensor a, Tensor(a!) b, SymInt c=1) -> ()"), "(c): type"),
        (OPERATOR, operator("f(Tensor a, Tensor(a!) b, int c=2) -> ()"), "(c): default"),
        (OPERATOR, operator("f(Tensor a, Tensor(a!) b, int c=1) -> Tensor"), "returns"),
        (OPERATOR, operator("f(Tensor a, Tensor(a!) b, int c=1, *, int d) -> ()"), "(d) is now"),
        (COMMAND, command("-a --all", word="go"), "tool run is gone"),
        (COMMAND, command("--all", default="x", choices="xy"), "tool run(-a) is gone"),
        (COMMAND, command("-a --all", default="y", choices="xy"), "(--all): default"),
        (COMMAND, command("-a --all", default="x", choices="x"), "(--all): choices"),
        (COMMAND, command("-a --all", default="x", choices="xy", nargs=2), "(--all): values"),
        (command("--all"), command("--all", choices="x"), "(--all): choices"),
        (command("--all"), command("--all", required=True), "(--all) is now required"),
        (command("old", "new"), command("new", "old"), "(old): position"),
        (RELEASED, changed("flashinfer_like.gdn_decode", registers=[]), "gdn_decode: registers"),
        (RELEASED, changed(SCRIPT, target="other:main"), "console_scripts: target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_break_is_caught(before, after, message):
    assert message in "\n".join(breaks(before, after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FUNCTION, function("a=0, b=1, c=2, d=3, *, e=4, **rest") | describe("g", lambda x: x)),
        (record("a"), record("a", ("b", int, 0), run=lambda self, x: None)),
        (describe("T", ("a",)), describe("T", ("b", "a"))),
        (OPERATOR, operator("f(Tensor a, Tensor(b!) b, int c=1, Tensor? d=None) -> ()")),
        (OPERATOR, OPERATOR | operator("f.more(Tensor a) -> Tensor")),
        (COMMAND, command("-a --all --every", "--new", default="x", choices="xyz")),
        (COMMAND, command("-a --all", default="x") | command("file", word="open")),
    ],
)
def test_additions_pass(before, after):
    assert before != after and not breaks(before, after)


def test_the_released_tuning_file_opens_whole_and_steers_plans(monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_TUNING_FILE", str(released.FOLDER / "tuning.json"))
    winners = tuning_file.load.__wrapped__()
    assert len(winners.entries) == 2
    for card, shape, expected in [
        (("sm_90a", 132, "NVIDIA H200"), (8192, 1, 8192, 4, 4, 16, 128, 128, "bf16"), (1, 0, 32)),
        (
            ("sm_80", 108, "NVIDIA A100-SXM4-80GB"),
            (4096, 2, 2048, 2, 2, 8, 128, 128, "fp16"),
            (2, 1, 0),
        ),
    ]:
        tuned, default = (
            plan_prefill(PrefillShape(*shape, 8), Device(*card, given)).launch_args
            for given in (winners, None)
        )
        assert (tuned.team_heads, tuned.split_values, tuned.segment_chunks) == expected
        assert tuned != default


def test_the_released_cache_entry_opens_whole(tmp_path, monkeypatch, capsys):
    root = shutil.copytree(released.FOLDER / "cache", tmp_path / "cache")
    store = released.module_cache(root)
    for entry in (store.find(released.COMPILERS), store.find_prebuilt()):
        assert (entry.library.read_bytes(), entry.cubin) == (released.LIBRARY, released.CUBIN)
    monkeypatch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(root))
    assert cli.main(["cache", "clear"]) == 0
    assert "Removed 1 modules" in capsys.readouterr().out


def test_the_released_result_file_opens_whole(capsys):
    path = released.FOLDER / "results.csv"
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    for name in ("ours", "transformers", "best"):
        column = read_column(path, name)
        assert list(column.times.values()) == [float(time) for time in columns[f"{name}_us"]]
        assert column.devices == set(columns["device"])
    assert [(case.gates, case.heads, case.lengths) for case in column.times] == [
        (gates, "2/4 of 96/192", lengths)
        for gates in ("mixed", "none")
        for lengths in ("256", "100+37x2")
    ]
    best = min(map(float, columns["best_us"][::2]))
    assert Baseline(path).get(Shape(2, 4, (256,), columns["set"][0], (96, 192))) == best
    assert compare.main([str(path)]) == 0
    assert "over the best peer" in capsys.readouterr().out
