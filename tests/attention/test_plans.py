"""Planning, which needs no device."""

from dataclasses import replace

import pytest

from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.dispatch.limits import SHARED_BYTES
from flashinfer_like.jit import manifest

SHAPE = AttentionShape(8192, 8192, 4, heads=16, kv_heads=4, head_dim=128, dtype="bf16")


def test_the_plans_use_every_attention_module_and_no_other():
    planned = set()
    for arch in ("cpu", *SHARED_BYTES):
        for dtype in ("bf16", "fp16", "fp32"):
            for size in range(8, 257, 8):
                plan = plan_attention(replace(SHAPE, head_dim=size, dtype=dtype), Device(arch, 100))
                planned.add((plan.module, plan.variant, arch))
                hopper = arch == "sm_90a" and dtype != "fp32"
                assert (plan.module == "attention_hopper") == hopper
                assert not hopper or size <= int(plan.variant.split("x")[-1]) < max(2 * size, 65)
    modules = ("attention_cpu", "attention_generic", "attention_hopper")
    assert planned == {target for target in manifest.verify().targets() if target[0] in modules}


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
        ({"kv_heads": 0}, "cpu", "at least one"),
        ({"k_tokens": 2**30 + 1}, "sm_90a", "k has 1073741825 tokens"),
        ({"sequences": 2**26}, "sm_90a", "split the batch"),
        ({}, "sm_75", "the device is sm_75"),
    ],
)
def test_limits(change, arch, message):
    with pytest.raises(ValueError, match=message):
        plan_attention(replace(SHAPE, **change), Device(arch, 100))
