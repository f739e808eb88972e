"""Tuning tables, tuning keys and the tuning file, without a sweep."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import host_model
from flashinfer_like import cli, tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill, tuning
from flashinfer_like.dispatch.entries import Winner, Winners
from flashinfer_like.dispatch.gdn.winners import tuned_choice
from flashinfer_like.dispatch.winners import tuning_key
from harness.gdn import GdnTarget

H200 = Device("sm_90a", 132, "NVIDIA H200")
SHAPE = PrefillShape(8192, 1, 8192, 4, 4, 16, 128, 128, "bf16", 8)
KEY = tuning_key(SHAPE, H200)
# The cost model never takes teams of one head for this geometry.
CUT, WHOLE = Winner(1, False, 4), Winner(1, False, 1)


def tuned(winner, shape=SHAPE, device=H200):
    return device._replace(winners=Winners({tuning_key(shape, device): winner}))


def changed(**changes):
    return dataclasses.replace(SHAPE, **changes)


def test_a_card_gets_its_own_figures_or_its_architectures():
    def figures(card):
        return H200._replace(card=card).tuning

    default = tuning.TABLES["sm_90a"].default
    assert figures("NVIDIA H200") == figures("NVIDIA H200 NVL") != default
    assert figures("NVIDIA H20") == figures("NVIDIA H2000") == figures("") == default


@pytest.mark.parametrize(
    ("shape", "device"),
    [
        (SHAPE, H200._replace(card="NVIDIA H100 80GB HBM3")),
        (SHAPE, H200._replace(processors=60)),
        (SHAPE, H200._replace(arch="sm_80")),
        (changed(q_heads=16), H200),
        (changed(k_heads=8), H200),
        (changed(v_heads=32), H200),
        (changed(q_heads=16, v_heads=4), H200),
        (changed(key_dim=64), H200),
        (changed(value_dim=256), H200),
        (changed(dtype="fp16"), H200),
        (changed(tokens=8193), H200),
        (changed(tokens=4096, max_seqlen=4096), H200),
        (changed(sequences=2), H200),
    ],
)
def test_no_geometry_or_bucket_inherits_anothers_winner(shape, device):
    winners = tuned(CUT).winners
    assert tuned_choice(SHAPE, H200._replace(winners=winners))
    assert tuning_key(shape, device) != KEY
    assert tuned_choice(shape, device._replace(winners=winners)) is None
    # These two are also what the memo of plans is keyed on.
    assert (shape, device) != (SHAPE, H200)


def test_even_and_lopsided_batches_are_tuned_apart():
    even, lopsided = (changed(sequences=8, max_seqlen=longest) for longest in (1024, 8000))
    assert tuning_key(even, H200) != tuning_key(lopsided, H200)
    assert tuning_key(changed(sequences=8, max_seqlen=1), H200) == tuning_key(even, H200)


@pytest.mark.parametrize(("tokens", "segment_chunks"), [(4097, 17), (6000, 24), (8192, 32)])
def test_a_winner_keeps_its_segment_count_across_the_bucket(tokens, segment_chunks):
    launch = plan_prefill(changed(tokens=tokens, max_seqlen=tokens), tuned(CUT)).launch_args
    assert (launch.team_heads, launch.segment_chunks) == (1, segment_chunks)


def test_memoised_plans_follow_the_winners():
    plans = [plan_prefill(SHAPE, device) for device in (H200, tuned(CUT), tuned(WHOLE), H200)]
    assert len(set(plans)) == 3 and plans[0] == plans[3]


@pytest.mark.parametrize(
    ("winner", "options"),
    [
        (CUT, {"use_cp": False}),
        (CUT, {"batch_invariant": True}),
        (CUT, {"batch_invariant": True, "use_cp": True}),
        (CUT, {"cp_chunk_len": 512}),
        (WHOLE, {"use_cp": True}),
        (WHOLE, {"cp_chunk_len": 512}),
    ],
)
def test_the_callers_options_overrule_a_winner(winner, options):
    assert plan_prefill(SHAPE, tuned(winner), **options) == plan_prefill(SHAPE, H200, **options)


@pytest.mark.parametrize(
    "winner",
    [
        *(CUT._replace(team_heads=heads) for heads in (0, -4, 3, 10**30)),
        *(CUT._replace(segments=segments) for segments in (0, -1, 10**30)),
        Winner(16, True, 1),
    ],
)
def test_a_winner_that_cannot_run_is_ignored(winner):
    small = H200._replace(processors=20)
    assert plan_prefill(SHAPE, tuned(winner, device=small)) == plan_prefill(SHAPE, small)


@pytest.mark.host_model
@settings(max_examples=12)
@given(st.builds(Winner, st.integers(1, 6), st.booleans(), st.integers(1, 5)), st.integers(2, 13))
def test_any_winner_gives_the_right_result(winner, sm_count):
    target = GdnTarget("model", seed=0)
    problem = target.problem([260, 70], heads=(2, 6))
    shape = PrefillShape(330, 2, 330, 2, 2, 6, 128, 128, "bf16", 8)
    device = tuned(winner, shape, Device("sm_90a", sm_count))
    with host_model.installed(sm_count), runtime.steered(winners=device.winners):
        assert target.prepare(problem).plan == plan_prefill(shape, device)
        target.verify(problem)


def test_a_gpus_description_has_its_name_and_the_file_as_first_read(path, monkeypatch):
    card = SimpleNamespace(name="NVIDIA H200", major=9, minor=0, multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    tuning_file.write(path, {KEY: CUT})
    first = runtime.describe(torch.device("cuda:0"))
    path.unlink()
    assert runtime.describe(torch.device("cuda:1")) == first
    assert plan_prefill(SHAPE, first) == plan_prefill(SHAPE, tuned(CUT))


def test_explain_shows_the_tuned_plan(path, capsys):
    h100 = KEY._replace(card="NVIDIA H100 PCIe")
    tuning_file.write(path, {KEY: WHOLE, h100: CUT})
    for card, route in ((KEY.card, "plain"), (h100.card, "cp")):
        assert cli.main(["explain", "8192", "--heads", "4/16", "--card", card]) == 0
        assert f"route      {route} " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        ([], "the tuned entry for tokens 8192, sequences 1, longest 8192, in {}"),
        (["--max-seqlen", "100000"], "the tuned entry"),
        (["--batch-invariant"], "the cost model; this call's options or sizes rule out its entry"),
        (["--cp-chunk-len", "512"], "the cost model; this call's options"),
        (["--rule", "kda"], "the cost model; {} has no entry for this geometry with tokens 8192"),
        (["--card", "H200"], "the cost model; {} has no entry for this card, only for 'NVIDIA H2"),
        (["--card", ""], "the cost model; {} is read only with --card"),
    ],
)
def test_explain_says_whether_an_entry_applied(path, capsys, arguments, source):
    tuning_file.write(path, {KEY: CUT})
    assert cli.main(["explain", "8192", "--heads", "4/16", "--card", KEY.card, *arguments]) == 0
    assert f"source     {source.format(path)}" in capsys.readouterr().out


def test_explain_says_that_the_file_is_damaged(path, capsys):
    path.write_text("{")
    assert cli.main(["explain", "--card", KEY.card]) == 0
    assert f"source     the cost model; {path} cannot be used" in capsys.readouterr().out


def test_explain_takes_a_card_s_hardware_from_its_entries(path, capsys):
    key = KEY._replace(card="A new card", arch="sm_120", processors=60)
    tuning_file.write(path, {key: WHOLE, KEY: WHOLE, KEY._replace(processors=60): WHOLE})
    assert cli.main(["explain", "--card", key.card]) == 0
    assert "device     sm_120, 60 SMs (A new card)" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        cli.main(["explain", "--card", KEY.card])
    assert "disagree on its hardware; give --processors," in capsys.readouterr().err


def edited(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "line"),
        (lambda text: "", "line 1"),
        (lambda text: "\xff\0" + text, "cannot be used"),
        (lambda text: "[" * 100_000, "recursion"),
        (lambda text: "[]", "format is None"),
        (edited(format=2), "format is 2"),
        (edited(gdn_prefill=None), "no list"),
        (edited(gdn_prefill=[7]), "entry 1"),
        (lambda text: text.replace('"segments": 4', '"segments": 4.0'), "no int segments"),
        (lambda text: text.replace("false", "0"), "no bool split_values"),
        (lambda text: text.replace('"dtype"', '"type"'), "no str dtype"),
        (lambda text: text.replace(": 132", ': "132"'), "no int processors, but the str '132'"),
        (lambda text: f"// mine\n{text}", "not plain JSON from line 1, at '// mine"),
        (lambda text: text.replace(" H200", "\\u00a0H200"), "invisible character in its card"),
    ],
)
def test_a_damaged_file_gives_one_warning_and_the_defaults(path, caplog, damage, cause):
    tuning_file.write(path, {KEY: CUT})
    path.write_text(damage(path.read_text()), encoding="latin-1")
    assert [tuning_file.load(), tuning_file.load()] == [None, None]
    (warning,) = caplog.messages
    assert str(path) in warning and cause in warning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_gives_the_same_winners(path, encoding):
    tuning_file.write(path, {KEY: CUT})
    text = path.read_text().replace("NVIDIA H200", " NVIDIA H200 ")
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert tuning_file.read(path) == {KEY: CUT}


def test_a_file_from_other_kernels_opens_whole_with_one_warning(path, caplog):
    tuning_file.write(path, {KEY: CUT})
    path.write_text(edited(payload="0" * 64)(path.read_text()))
    assert tuning_file.load().entries == tuning_file.load().entries == {KEY: CUT}
    (warning,) = caplog.messages
    assert "another release" in warning


def test_a_missing_file_is_worth_a_warning_only_if_it_was_named(path, monkeypatch, caplog):
    assert tuning_file.load() is None and "no such file" in caplog.text
    caplog.clear()
    tuning_file.load.cache_clear()
    monkeypatch.delenv("FLASHINFER_LIKE_TUNING_FILE")
    monkeypatch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(path.parent))
    assert tuning_file.location() == path
    assert tuning_file.load() is None and not caplog.messages


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    tuning_file.write(path, {KEY: CUT})

    def fill_the_disk(file, text):
        file.write_bytes(text[:50].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        tuning_file.write(path, {KEY: WHOLE})
    assert tuning_file.read(path) == {KEY: CUT} and list(path.parent.iterdir()) == [path]


def test_a_winner_with_very_many_segments_keeps_the_workspace_small():
    shape = changed(tokens=65_536, max_seqlen=65_536)
    plan = plan_prefill(shape, tuned(Winner(1, False, 256), shape))
    assert (plan.route, plan.launch_args.team_heads) == ("cp", 1)
    assert plan.workspace_bytes < 80 * 2**20
