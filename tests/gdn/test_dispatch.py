"""Planning, which needs no device."""

import dataclasses
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like.dispatch import DecodePlan, Device, PrefillShape, limits, plan_prefill, tuning
from flashinfer_like.dispatch.entries import Winner, Winners
from flashinfer_like.dispatch.gdn import cost, hopper, portable
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.winners import tuning_key
from flashinfer_like.jit import manifest

H100, CPU = Device("sm_90a", 132), Device("cpu", 6)
MIB = 2**20


def shape(tokens, sequences=1, heads=(16, 32), **changes):
    q_heads, v_heads = heads
    longest = -(-tokens // max(sequences, 1))
    usual = PrefillShape(
        tokens, sequences, longest, q_heads, min(heads), v_heads, 128, 128, "bf16", 8
    )
    return dataclasses.replace(usual, **changes)


def test_auto_cuts_only_when_the_gpu_would_idle():
    assert plan_prefill(shape(65_536, heads=(2, 4)), H100).route == "cp"
    assert plan_prefill(shape(65_536, heads=(2, 4)), Device("sm_90a", 4)).route == "plain"
    assert plan_prefill(shape(65_536, sequences=64), H100).route == "plain"
    assert plan_prefill(shape(128, heads=(2, 4)), H100).route == "plain"


def test_a_route_can_be_forced():
    long, short = shape(65_536, heads=(2, 4)), shape(128)
    assert plan_prefill(long, H100, use_cp=False).route == "plain"
    assert plan_prefill(long, H100, use_cp=False, cp_chunk_len=64).route == "plain"
    assert plan_prefill(short, H100, use_cp=True).route == "cp"
    assert plan_prefill(short, H100, cp_chunk_len=64).route == "cp"


def test_the_cp_plan_names_its_four_stages():
    stages = plan_prefill(shape(8192), H100, use_cp=True).stages
    names = ["T precompute", "MN precompute", "state fix-up", "CP prefill"]
    assert [stage.name for stage in stages] == names
    assert [stage.launch for stage in stages] == sorted(stage.launch for stage in stages)


def test_batch_invariance_overrides_use_cp():
    long = shape(65_536, heads=(2, 4))
    plans = {plan_prefill(long, H100, cp, batch_invariant=True) for cp in ("auto", True, False)}
    assert len(plans) == 1


def test_the_cpu_has_one_route():
    plan = plan_prefill(shape(100, key_dim=96, value_dim=192, dtype="fp32"), CPU, use_cp=True)
    assert (plan.route, plan.workspace_bytes, plan.launch_args) == ("cpu", 0, (6,))


def test_plans_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan_prefill(shape(100), H100).route = "cp"


@pytest.mark.parametrize("use_cp", ["auto", True])
def test_workspace_is_small_and_at_most_linear_in_length(use_cp):
    def workspace(tokens):
        return plan_prefill(shape(tokens, heads=(16, 16)), H100, use_cp).workspace_bytes

    assert workspace(65_536) <= 64 * MIB
    for factor in (2, 5, 10):
        assert workspace(factor * 65_536) <= factor * workspace(65_536)


@pytest.mark.parametrize("hint", [1, 64, 2049])
def test_a_hint_that_is_too_small_does_not_inflate_the_workspace(hint):
    hinted = shape(65_536, heads=(16, 16), max_seqlen=hint)
    assert plan_prefill(hinted, H100, use_cp=True).workspace_bytes <= 179 * MIB


@pytest.mark.parametrize("device", [H100, CPU], ids=["cuda", "cpu"])
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_plans_name_modules_of_the_payload(device, dtype):
    plan = plan_prefill(shape(100, dtype=dtype), device)
    assert manifest.verify().sources(plan.module, plan.variant, device.arch).files


@given(
    tokens=st.integers(0, 300) | st.integers(0, 10**6),
    sequences=st.integers(0, 3) | st.integers(0, 70_000),
    hint=st.floats(0, 1),
    heads=st.sampled_from([(1, 1), (2, 8), (16, 48), (30, 30), (64, 16), (1, 200)]),
    processors=st.sampled_from([1, 2, 7, 16, 114, 132]),
    use_cp=st.sampled_from(["auto", True, False]),
)
def test_every_shape_has_a_launchable_plan(tokens, sequences, hint, heads, processors, use_cp):
    given_shape = shape(tokens, sequences, heads, max_seqlen=int(hint * tokens))
    plan = plan_prefill(given_shape, Device("sm_90a", processors), use_cp)
    assert plan.route in {"auto": ("plain", "cp"), True: ("cp",), False: ("plain",)}[use_cp]
    assert plan.workspace_bytes >= 0 and all(isinstance(x, int) for x in plan.launch_args)
    for stage in plan.stages:
        assert 1 <= stage.threads <= 1024 and all(1 <= size < 2**31 for size in stage.grid)


@pytest.mark.parametrize(
    ("last", "refused", "device", "message"),
    [
        (shape(2**31 - 129), shape(2**31 - 128), CPU, "2147483520 tokens"),
        (shape(0), shape(-1), CPU, "-1 tokens"),
        (shape(1, value_dim=256), shape(1, value_dim=257), CPU, "1 to 256"),
        (shape(1, key_dim=1), shape(1, key_dim=0), CPU, "1 to 256"),
        (shape(1, key_dim=256), shape(1, key_dim=288), H100, "multiples of 32 up to 256"),
        (shape(1, value_dim=32), shape(1, value_dim=48), H100, "multiples of 32 up to 256"),
        (shape(2**26 - 64), shape(2**26), H100, "split the batch"),
        (shape(0, 2**20), shape(0, 2**20 + 1), H100, "split the batch"),
        (shape(1, heads=(2, 6)), shape(1, heads=(2, 5)), H100, "whole multiple"),
    ],
)
def test_limits_are_exact(last, refused, device, message):
    assert plan_prefill(last, device).stages
    with pytest.raises(ValueError, match=message):
        plan_prefill(refused, device)


@pytest.mark.parametrize(
    ("device", "message"),
    [(Device("sm_75", 40), "the device is sm_75"), (Device("sm_90a", 0), "0 processors")],
)
def test_unsupported_devices(device, message):
    with pytest.raises(ValueError, match=message):
        plan_prefill(shape(100), device)


@pytest.mark.parametrize("hint", [1, 64, 2048, 16_384])
@pytest.mark.parametrize(("tokens", "sequences"), [(16_384, 1024), (140_000, 70_000)])
def test_forced_cp_on_many_short_sequences_needs_little_workspace(tokens, sequences, hint):
    batch = PrefillShape(tokens, sequences, hint, 16, 16, 64, 128, 128, "bf16", 8)
    assert plan_prefill(batch, H100, True).workspace_bytes < 80 * MIB


def assert_search_is_exhaustive(call, device, *route):
    kernel = hopper if limits.suits_hopper(call, device) else portable
    routes = [kernel.Route(call, device, cp) for cp in (False, True)]

    def estimate(choice):
        _, split, segment, hands_over, _ = choice
        team = routes[segment > 0].teams[split]
        return cost.Batch(call, team.route).estimate(team, segment, hands_over)

    exhaustive = device._replace(pick=lambda listed: min(listed, key=estimate))
    plan = plan_prefill(call, device, *route)
    if getattr(plan.launch_args, "device_chooses", False):  # Then the host has not searched.
        assert call.max_seqlen == call.tokens and call.sequences > 1
        never = dataclasses.replace(device.tuning.prefill, chunks_to_choose=2**31)
        device = device._replace(figures=dataclasses.replace(device.tuning, prefill=never))
        plan = plan_prefill(call, device, *route)
    assert plan == plan_prefill(call, exhaustive, *route), call


@st.composite
def batches(draw):
    tokens = draw(st.integers(0, 2000) | st.integers(0, 20_000) | st.integers(0, 300_000))
    sequences = draw(st.just(1) | st.integers(0, 8) | st.integers(1, 300))
    if sequences and draw(st.booleans()):
        return tokens // sequences * sequences, sequences, tokens // sequences
    return tokens, sequences, int(tokens * draw(st.just(1) | st.floats(0, 1)))


@settings(max_examples=300)
@given(
    batch=batches(),
    heads=st.sampled_from([(1, 1), (2, 8), (4, 16), (16, 16), (16, 32), (16, 48), (16, 64)]),
    sizes=st.just((128, 128)) | st.sampled_from([(64, 64), (96, 192), (256, 64)]),
    arch=st.just("sm_90a") | st.sampled_from(["sm_80", "sm_100a", "sm_121"]),
    sms=st.just(132) | st.sampled_from([1, 2, 7, 114]),
    route=st.sampled_from([("auto", None), (True, None), (False, None), (True, 512)]),
)
def test_the_pruned_search_equals_an_exhaustive_one(batch, heads, sizes, arch, sms, route):
    tokens, sequences, hint = batch
    call = shape(tokens, sequences, heads, max_seqlen=hint, key_dim=sizes[0], value_dim=sizes[1])
    assert_search_is_exhaustive(call, Device(arch, sms), *route)


@pytest.mark.parametrize("heads", [(1, 1), (2, 8), (4, 16), (16, 16), (16, 32), (16, 48)])
def test_the_pruned_search_is_exhaustive_on_engine_steps(heads):
    """Here the choices lie close together, so a bound that is a little too high shows."""
    generator = random.Random(0)
    for _ in range(500):
        sequences = generator.choice([1, 1, 2, 3, 5, 12, 40])
        length = int(2 ** generator.uniform(6, 15)) // sequences
        hint = length * generator.choice([1, sequences, generator.randint(1, sequences)])
        call = shape(length * sequences, sequences, heads, max_seqlen=hint)
        device = H100._replace(card=generator.choice(["H100", "H200"]))
        assert_search_is_exhaustive(call, device, generator.choice(["auto", "auto", True]))


@pytest.mark.parametrize(
    ("backend", "whole_jobs"),
    [
        ("auto", [(False, 0), (True, 0)]),
        ("portable", []),
    ],
)
def test_pick_sees_every_choice_in_order_and_overrides_a_winner(backend, whole_jobs):
    call, seen = shape(8192), []
    winners = Winners({tuning_key(call, H100): Winner(1, False, 1)})
    device = H100._replace(winners=winners, pick=lambda listed: seen.extend(listed) or listed[3])
    launch = plan_prefill(call, device, backend=backend).launch_args
    assert (launch.team_heads, launch.split_values, launch.segment_chunks) == (4, False, 64)
    cuts = [(False, n) for n in (128, 64, 43, 32, 26, 22)] + [(True, n) for n in (128, 64, 43, 32)]
    expected = [Choice(4, *cut) for cut in [(False, 0), (True, 0), *cuts]]
    assert seen == expected + [Choice(4, *fields, hands_over=False) for fields in whole_jobs]


@pytest.mark.parametrize("backend", ["auto", "portable"])
def test_a_devices_own_figures_steer_the_plan(backend):
    slow = dataclasses.replace(tuning.HOPPER, cp_rounds=1e6)
    long = shape(65_536, heads=(2, 4))
    device = H100._replace(figures=tuning.Tuning(prefill=slow, portable=slow))
    assert plan_prefill(long, H100, backend=backend).route == "cp"
    assert plan_prefill(long, device, backend=backend).route == "plain"


def test_shapes_and_plans_behave_as_dataclasses():
    plan = DecodePlan("module", variant="bf16", launch_args=(1,))
    assert dataclasses.astuple(plan) == ("module", "bf16", (1,), 0)
    assert {plan, pickle.loads(pickle.dumps(plan)), dataclasses.replace(plan)} == {plan}
    with pytest.raises(TypeError, match=r"DecodePlan.*launch_args"):
        DecodePlan("module", "bf16")


@pytest.mark.parametrize(
    ("card", "heads", "team"),
    [("H100", (32, 32), 32), ("H100", (30, 30), 10), ("H100", (16, 32), 4), ("H200", (32, 32), 4)],
)
def test_teams_are_wide_only_where_memory_sets_the_pace(card, heads, team):
    call = shape(8192 * 16, 16, heads, max_seqlen=8192)
    assert plan_prefill(call, H100._replace(card=card)).launch_args.team_heads == team
