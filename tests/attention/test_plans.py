"""Planning, which needs no device."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.dispatch.attention.backward import plan_attention_backward
from flashinfer_like.dispatch.limits import SHARED_BYTES
from flashinfer_like.jit import manifest

SHAPE = AttentionShape(8192, 8192, 4, heads=16, kv_heads=4, head_dim=128, dtype="bf16")
HOPPER = Device("sm_90a", 132)


@pytest.mark.parametrize(
    ("planner", "prefix"),
    [(plan_attention, "attention_"), (plan_attention_backward, "attention_backward_")],
)
def test_the_plans_use_every_attention_module_and_no_other(planner, prefix):
    planned, sizes = set(), range(8, 257, 8)
    for arch, dtype in product(("cpu", *SHARED_BYTES), ("bf16", "fp16", "fp32")):
        for size, values in product(sizes, (8, 64, 128, 136, 256)):
            shape = replace(SHAPE, head_dim=size, value_dim=values, dtype=dtype)
            plan = planner(shape, Device(arch, 100))
            planned.add((plan.module, plan.variant, arch))
            hopper = arch == "sm_90a" and dtype != "fp32"
            assert (plan.module == f"{prefix}hopper") == hopper
            if hopper:
                widths = [int(width) for width in plan.variant.split("x")[-1].split("v")]
                assert size <= widths[0] < max(2 * size, 2 * values, 65) and values <= widths[-1]
    modules = [prefix + backend for backend in ("cpu", "generic", "portable", "hopper")]
    built = {target for target in manifest.verify().targets() if target[0] in modules}
    assert planned <= built
    assert built - planned <= {(f"{prefix}portable", x, "sm_90a") for x in ("bf16", "fp16")}


@given(
    tokens=st.integers(0, 10**6), sequences=st.integers(1, 5000), size=st.sampled_from([64, 256])
)
def test_a_deterministic_backward_pass_is_divided_alike_in_any_batch(tokens, sequences, size):
    shape = replace(SHAPE, q_tokens=tokens, k_tokens=tokens, sequences=sequences, head_dim=size)
    plan = plan_attention_backward(shape, HOPPER)
    assert plan.launch_args == plan_attention_backward(SHAPE, HOPPER).launch_args
    assert plan.workspace_bytes <= 8 * tokens * shape.heads + 256 * (sequences + 1)


def test_the_quick_backward_pass_takes_one_pass_on_long_sequences_and_shares_out_few_jobs():
    def choices(**change):
        return plan_attention_backward(replace(SHAPE, **change), HOPPER, False).launch_args[-2:]

    assert choices(k_tokens=32768) == (1, True)
    assert choices(k_tokens=32768, sequences=64) == (1, False)
    assert choices(k_tokens=32768, head_dim=256) == (1, False)
    assert choices(sequences=1, kv_heads=2) == (4, True)


def test_only_a_call_with_more_keys_than_queries_has_room_for_partial_results():
    assert plan_attention(replace(SHAPE, square=True), HOPPER).workspace_bytes < 1024
    step = replace(SHAPE, sequences=256, k_tokens=2**17, page_size=16)
    output_bytes = 2 * step.q_tokens * step.heads * step.head_dim
    spare = plan_attention(step, HOPPER).workspace_bytes - 2 * output_bytes
    assert 0 < spare < 72 << 20


@pytest.mark.parametrize("card", ["NVIDIA H100 80GB HBM3", "NVIDIA H200"])
def test_each_hopper_card_gets_a_block_for_each_processor(card):
    plan = plan_attention(SHAPE, Device("sm_90a", 132, card))
    assert (plan.module, plan.launch_args[0]) == ("attention_hopper", 132)


@pytest.mark.parametrize(
    ("change", "arch", "message"),
    [
        ({"head_dim": 264}, "cpu", "head size 264; 1 to 256"),
        ({"head_dim": 0}, "cpu", "head size 0"),
        ({"head_dim": 20}, "sm_90a", "multiple of 8"),
        ({"value_dim": 20}, "sm_90a", "v has head size 20"),
        ({"page_size": 24}, "cpu", "pages of 24 keys"),
        ({"kv_heads": 0}, "cpu", "at least one"),
        ({"k_tokens": 2**30 + 1}, "sm_90a", "k has 1073741825 tokens"),
        ({"sequences": 2**26}, "sm_90a", "split the batch"),
        ({}, "sm_75", "the device is sm_75"),
    ],
)
def test_limits(change, arch, message):
    with pytest.raises(ValueError, match=message):
        plan_attention(replace(SHAPE, **change), Device(arch, 100))
