"""The winners of KDA and GDN-2: their keys, their lists in the file, and the plans they give."""

import dataclasses
import itertools
import json

import pytest

import host_model
import released
from flashinfer_like import cli, tuning_file
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape, kda, plan_prefill
from flashinfer_like.dispatch.entries import KdaWinner, Winner, Winners
from flashinfer_like.dispatch.winners import tuning_key
from harness.kda import KdaTarget

H200 = Device("sm_90a", 132, "NVIDIA H200")
SHAPE = PrefillShape(8192, 1, 8192, 8, 8, 8, 128, 128, "bf16", 0)
# The cost model makes neither choice for this shape.
CUT, WHOLE = KdaWinner(64, 4), KdaWinner(128, 1)


def tuned(winner, shape=SHAPE, rule="kda", device=H200):
    return device._replace(winners=Winners({tuning_key(shape, device, rule): winner}))


def planned(device, shape=SHAPE, rule="kda", **options):
    if rule == "gdn":
        return plan_prefill(shape, device)
    return kda.plan_kda(shape, device, rule == "gdn2", **{"use_cp": "auto"} | options)


def rows_and_segment(plan, value_dim=128):
    return value_dim >> plan.launch_args.split_values, plan.launch_args.segment_chunks


def test_a_key_holds_the_rule_and_both_head_sizes():
    shape = dataclasses.replace(SHAPE, key_dim=64)
    assert tuning_key(shape, H200, "gdn2") == (
        *("NVIDIA H200", "sm_90a", 132, "gdn2_prefill", "bf16"),
        *((8, 8, 8, 64, 128), (8192, 1, 8192)),
    )


def test_each_rule_and_head_size_follows_only_its_own_entry():
    sizes = [(128, 128), (64, 128), (128, 256)]
    shapes = [dataclasses.replace(SHAPE, key_dim=k, value_dim=v) for k, v in sizes]
    calls = list(itertools.product(shapes, ("gdn", "kda", "gdn2")))
    assert len({tuning_key(shape, H200, rule) for shape, rule in calls}) == len(calls)
    for shape, rule in calls:
        device = tuned(Winner(1, False, 1) if rule == "gdn" else WHOLE, shape, rule)
        steered = [call for call in calls if planned(device, *call) != planned(H200, *call)]
        assert steered == [(shape, rule)]


@pytest.mark.parametrize(("tokens", "segment_chunks"), [(4097, 17), (8192, 32)])
@pytest.mark.parametrize("use_cp", ["auto", True])
def test_a_winner_keeps_its_segment_count_across_the_bucket(tokens, segment_chunks, use_cp):
    shape = dataclasses.replace(SHAPE, tokens=tokens, max_seqlen=tokens)
    assert rows_and_segment(planned(tuned(CUT), shape, use_cp=use_cp)) == (64, segment_chunks)


@pytest.mark.parametrize("options", [{}, {"use_cp": False}, {"batch_invariant": True}], ids=str)
def test_a_winner_without_cuts_serves_the_calls_that_forbid_them(options):
    plan = planned(tuned(WHOLE), **options)
    assert rows_and_segment(plan) == (128, 0) and plan != planned(H200, **options)


@pytest.mark.parametrize(
    ("winner", "options"),
    [
        (CUT, {"use_cp": False}),
        (CUT, {"batch_invariant": True}),
        (CUT, {"batch_invariant": True, "use_cp": True}),
        (CUT, {"cp_chunk_len": 512}),
        (WHOLE, {"cp_chunk_len": 512}),
        (WHOLE, {"use_cp": True}),
        *((CUT._replace(block_rows=rows), {}) for rows in (0, -64, 16, 48, 256, 10**30)),
        *((CUT._replace(segments=segments), {}) for segments in (0, -1, 10**30)),
    ],
    ids=str,
)
def test_a_winner_that_is_ruled_out_or_cannot_run_is_ignored(winner, options):
    assert planned(tuned(winner), **options) == planned(H200, **options)


@pytest.mark.parametrize("winner", [CUT, WHOLE], ids=["cuts", "more rows than V"])
def test_a_winner_that_does_not_suit_a_narrow_v_is_ignored(winner):
    shape = dataclasses.replace(SHAPE, value_dim=64)
    assert planned(tuned(winner, shape), shape) == planned(H200, shape)
    assert {candidate.segments for candidate in kda.candidates(shape, H200, False)} == {1}


def test_a_winner_with_very_many_segments_keeps_the_workspace_small():
    shape = dataclasses.replace(SHAPE, tokens=65_536, max_seqlen=65_536)
    plan = planned(tuned(KdaWinner(64, 256), shape), shape)
    assert plan.route == "cp" and rows_and_segment(plan)[0] == 64
    assert plan.workspace_bytes < 80 * 2**20


@pytest.mark.parametrize("rule", ["kda", "gdn2"])
def test_the_candidates_are_distinct_plans_and_hold_the_default(rule):
    candidates = set(kda.candidates(SHAPE, H200, rule == "gdn2"))

    def choice(device, **route):
        arguments = planned(device, rule=rule, **route).launch_args
        return arguments.split_values, arguments.segment_chunks

    plans = {choice(tuned(winner, rule=rule)) for winner in candidates}
    assert len(plans) == len(candidates)
    assert {choice(H200, use_cp=use_cp) for use_cp in ("auto", False)} < plans


@pytest.mark.host_model
@pytest.mark.parametrize(
    ("rule", "absent"), [("kda", {}), ("gdn2", {}), ("gdn2", {"w": None})], ids=str
)
def test_a_call_follows_its_own_rules_winner_and_is_right(rule, absent):
    target, shape = (
        KdaTarget("model", seed=0),
        PrefillShape(270, 2, 260, 1, 1, 1, 64, 128, "bf16", 0),
    )
    problem = target.problem(rule, [260, 10], (1, 1), sizes=(64, 128)) | absent
    problem |= {"max_seqlen": 260}
    winners = {
        tuning_key(shape, Device("sm_90a", 4), name): winner
        for name, winner in (("kda", KdaWinner(64, 2)), ("gdn2", KdaWinner(128, 5)))
    }
    with host_model.installed(4), runtime.steered(winners=Winners(winners)):
        assert target.prepare(problem).plan.route == "plain"
        prepared = target.prepare(problem | {"use_cp": "auto"})
        assert rows_and_segment(prepared.plan) == {"kda": (64, 3), "gdn2": (128, 1)}[rule]
        target.verify(problem, prepared.run)


def test_each_rule_has_its_own_list_and_the_released_one_is_unchanged(path):
    old = released.FOLDER / "tuning.json"
    keys = [tuning_key(SHAPE, H200, rule) for rule in ("kda", "gdn2")]
    winners = tuning_file.read(old) | dict(zip(keys, (CUT, WHOLE), strict=True))
    tuning_file.write(path, winners)
    assert tuning_file.read(path) == winners
    before, after = (json.loads(file.read_text()) for file in (old, path))
    assert (after["format"], after["gdn_prefill"]) == (1, before["gdn_prefill"])
    saved = [after[section] for section in ("kda_prefill", "gdn2_prefill")]
    assert [(entry["block_rows"], entry["segments"]) for (entry,) in saved] == [CUT, WHOLE]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"block_rows"', '"rows"', "entry 1 of kda_prefill has no int block_rows"),
        ('"kda_prefill"', '"kda_prefill": 7, "other"', "no list kda_prefill"),
    ],
)
def test_a_damaged_list_is_named(path, old, new, cause):
    tuning_file.write(path, {tuning_key(SHAPE, H200, "kda"): CUT})
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        tuning_file.read(path)


def test_explain_shows_the_tuned_plan_of_the_rule(path, capsys):
    tuning_file.write(path, {tuning_key(SHAPE, H200, "gdn2"): WHOLE})
    for rule, route in (("kda", "cp"), ("gdn2", "plain")):
        assert cli.main(["explain", "--rule", rule, "--heads", "8", "--card", H200.card]) == 0
        output = capsys.readouterr().out
        assert f"route      {route} " in output
        assert ("source     the tuned entry" in output) == (rule == "gdn2")
