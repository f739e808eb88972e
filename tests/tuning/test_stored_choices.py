"""Whatever a file holds, a plan is valid and keeps its call's promises. Nothing is launched."""

import functools
import itertools
import json
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import released
from flashinfer_like import cli, tuning_file
from flashinfer_like.cli.tune import command, operations
from flashinfer_like.cli.tune.operations.delta import Backward, Prefill
from flashinfer_like.cli.tune.operations.residuals import Residuals
from flashinfer_like.dispatch import Device, PrefillShape, limits, plan_prefill
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.dispatch.attention.backward import plan_attention_backward
from flashinfer_like.dispatch.entries import OPERATIONS, Winner, Winners
from flashinfer_like.dispatch.gdn.backward import plan_backward as plan_gdn
from flashinfer_like.dispatch.kda.backward import plan_backward as plan_kda
from flashinfer_like.dispatch.tuning import TABLES

H100 = Device("sm_90a", 132, "NVIDIA H100 80GB HBM3")
DEVICES = st.builds(
    lambda *x: Device(*x), st.sampled_from(["sm_90a", *TABLES]), st.integers(1, 170)
)
LENGTHS = st.lists(st.integers(1, 70) | st.integers(1, 30_000), min_size=1, max_size=9).map(tuple)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 4, 8, 16, 32, 57, 64, 100, 128, 198, 10**30])
EVERY_OPERATION = list(
    dict.fromkeys(
        operation
        for flags in (
            "--residuals 4/4/1024",
            "--backend portable",
            "--rule kda",
            "--rule gdn2 --head-size 64/128",
        )
        for operation in operations.chosen(command.parse(f"--op all --heads 2/8 {flags}".split()))
    )
)


class AnyKey(dict):
    """A file with any numbers for every key."""

    def __init__(self, data):
        self.data = data

    def get(self, key):
        kind = OPERATIONS[key.operation].winner
        fields = typing.get_type_hints(kind).values()
        return kind(*(self.data.draw(st.booleans() if x is bool else NUMBERS) for x in fields))


class AnyCandidate(Winners):
    """A file whose every entry is one that the call accepts."""

    def choose(self, key, candidates):
        return self.entries.data.draw(st.sampled_from(candidates()))


@settings(max_examples=300)
@given(st.sampled_from(EVERY_OPERATION), LENGTHS, DEVICES, st.data())
def test_any_entry_gives_a_candidate_s_plan_or_the_default(operation, lengths, device, data):
    lengths = operation.batch(lengths)
    plan = operation.plan(lengths, device._replace(winners=Winners(AnyKey(data))))
    if isinstance(operation, Prefill):  # It has more winners than it lists.
        assert 0 < plan.launch_args.blocks <= max(device.processors, 4)
        assert plan.workspace_bytes < 80 * 2**20
        return
    key, candidates = operation.offer(lengths, device)
    files = [None, *(Winners({key: candidate}) for candidate in candidates)]
    assert plan in [operation.plan(lengths, device._replace(winners=x)) for x in files]


@given(LENGTHS, DEVICES, st.integers(1, 32), st.sampled_from(["gdn", "portable", "kda"]), st.data())
def test_no_entry_overrules_a_backward_pass_s_options(lengths, device, heads, kind, data):
    shape = PrefillShape(sum(lengths), len(lengths), 0, *[heads] * 3, 128, 128, "bf16", 0)
    planner = {
        "gdn": plan_gdn,
        "portable": functools.partial(plan_gdn, backend="portable"),
        "kda": functools.partial(plan_kda, write_gate=False),
    }[kind]
    tuned = device._replace(winners=AnyCandidate(AnyKey(data)))
    for options in {"use_cp": False}, {"use_cp": True, "batch_invariant": True}:
        segment = planner(shape, tuned, **options).launch_args.segment_chunks
        assert segment == 0 or 64 * segment > shape.tokens
    for options in {"cp_chunk_len": 512}, {"reverse_only": True}:
        plans = (planner(shape, x, use_cp="auto", **options) for x in (tuned, device))
        assert len(set(plans)) == 1
    forced = planner(shape, tuned, use_cp=True).launch_args
    assert forced.segment_chunks or planner(shape, device, use_cp=True).module.endswith("hopper")
    assert forced.scan_bytes < 80 * 2**20


@given(LENGTHS, DEVICES, st.sampled_from([None, 16]), st.sampled_from([64, 128, 256]), st.data())
def test_an_entry_only_orders_the_jobs_of_deterministic_attention(
    lengths, device, page, size, data
):
    shape = AttentionShape(sum(lengths), 40_000, len(lengths), 16, 2, size, "bf16", None, page)
    tuned = device._replace(winners=AnyCandidate(AnyKey(data)))
    for planner in [plan_attention, plan_attention_backward][: 1 if page else 2]:
        ours, usual = (planner(shape, x) for x in (tuned, device))
        pairs = zip(ours.launch_args._fields, ours.launch_args, usual.launch_args, strict=True)
        assert {name for name, a, b in pairs if a != b} <= {"section_bytes", "section_jobs"}
        assert ours.workspace_bytes == usual.workspace_bytes


@given(st.booleans(), st.booleans(), st.sampled_from(list(TABLES)), st.data())
@settings(max_examples=20)
def test_one_entry_of_the_residuals_serves_every_count_of_tokens(merge, backward, arch, data):
    operation, device = Residuals("bf16", merge, backward, 1, 1, 1024), Device(arch, 100)
    key, candidates = operation.offer((8192,), device)
    winner = data.draw(st.sampled_from(candidates))
    for tokens in 1, 300, 10**6:
        launch = operation.plan(
            (tokens,), device._replace(winners=Winners({key: winner}))
        ).launch_args
        assert tuple(getattr(launch, name) for name in winner._fields) == winner


def test_many_keys_are_never_summed_in_parts():
    few, many = (AttentionShape(n, n, 1, 16, 2, 128, "bf16") for n in (1024, 65_536))
    last = type("Last", (Winners,), {"choose": lambda self, key, candidates: candidates()[-1]})
    tuned = H100._replace(winners=last({}))
    parts = [plan_attention_backward(x, tuned, False).launch_args.head_parts for x in (few, many)]
    assert parts == [8, 1]


@pytest.mark.parametrize("rule", ["gdn", "kda"])
def test_a_backward_winner_applies_at_every_corner_of_its_bucket(rule):
    operation = Backward("bf16", rule, (2, 2), (64, 128))
    key, candidates = operation.offer((3000,) * 12, H100)
    offers = [operation.offer(corner, H100) for corner in operation.corners(key)]
    assert len(offers) == 8 and all(offer == (key, candidates) for offer in offers)
    assert len({candidate.segments for candidate in candidates}) > 3


@pytest.mark.parametrize("arch", TABLES)
def test_the_portable_kernel_can_be_tuned_at_every_head_size(arch):
    device, lengths = Device(arch, 108), (4096,)
    for sizes in itertools.product(limits.CUDA_HEAD_SIZES, repeat=2):
        for kind in Prefill, Backward:
            operation = kind("bf16", "gdn", (2, 4), sizes, backend="portable")
            key, candidates = operation.offer(lengths, device)
            tried = candidates[0], candidates[-1]
            plans = {
                operation.plan(lengths, device._replace(winners=Winners({key: x}))) for x in tried
            }
            assert {plan.module.endswith("portable") for plan in plans} == {True}
            assert {plan.launch_args.segment_chunks > 0 for plan in plans} == {False, True}


def test_each_of_hopper_s_two_kernels_follows_its_own_winner(path, capsys):
    shape, backends = (
        PrefillShape(8192, 1, 8192, 4, 4, 16, 128, 128, "bf16", 8),
        ("auto", "portable"),
    )
    for backend in backends:
        key, _ = Prefill("bf16", "gdn", (4, 16), (128, 128), backend=backend).offer((8192,), H100)
        tuning_file.write(path, {key: Winner(1, False, 4)})
        tuned = H100._replace(winners=Winners(tuning_file.read(path)))
        assert [x for x in backends if plan_prefill(shape, tuned, backend=x).tuned] == [backend]
    assert cli.main(["explain", "--heads", "4/16", "--card", H100.card, "--backend", backend]) == 0
    assert "source     the tuned entry" in capsys.readouterr().out


@pytest.fixture(scope="module")
def of_every_list():
    offers = (operation.offer(operation.batch((900, 70)), H100) for operation in EVERY_OPERATION)
    return {key: candidates[-1] for key, candidates in offers}


def test_every_list_is_read_back_beside_the_released_entries(path, of_every_list):
    winners = tuning_file.read(released.FOLDER / "tuning.json") | of_every_list
    tuning_file.write(path, winners)
    assert tuning_file.read(path) == winners
    assert json.loads(path.read_text()).keys() == {"format", "payload", *OPERATIONS}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"passes"', '"pases"', "entry 1 of gdn_decode has no int passes"),
        ('"deterministic": false', '"deterministic": 0', "attention_backward has no bool determ"),
        ('"channels": 1536', '"channels": "1536"', "conv has no int channels, but the str"),
        ('"norm":', '"norm": {}, "other":', "no list norm"),
    ],
)
def test_a_damaged_entry_is_named(path, of_every_list, old, new, cause):
    tuning_file.write(path, of_every_list)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        tuning_file.read(path)
