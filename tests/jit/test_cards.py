"""Cards that the payload does not list are planned for, and built for, as portable ones."""

from types import SimpleNamespace

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape, limits, plan_prefill
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.dispatch.decode import DecodeShape, plan_decode
from flashinfer_like.dispatch.kda import plan_kda
from flashinfer_like.dispatch.residuals import ResidualsShape, plan_residuals
from flashinfer_like.jit import compiler, manifest

PAYLOAD = manifest.verify()
SHAPE = PrefillShape(8192, 1, 8192, 4, 4, 16, 128, 128, "bf16", 8)


@pytest.mark.parametrize(
    ("capability", "planned", "target"),
    [
        ((8, 7), "sm_86", "sm_87"),
        ((8, 8), "sm_86", "sm_88"),
        ((10, 1), "sm_120", "sm_101"),
        ((10, 7), "sm_120", "sm_100"),
        ((11, 0), "sm_120", "sm_110"),
        ((12, 2), "sm_120", "sm_120"),
        ((10, 3), "sm_103a", "sm_103a"),
    ],
)
def test_a_card_gets_the_portable_kernel(monkeypatch, capability, planned, target):
    major, minor = capability
    card = SimpleNamespace(name="card", major=major, minor=minor, multi_processor_count=16)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    device = runtime.describe(torch.device("cuda:0"))
    plan = plan_prefill(SHAPE, device)
    assert plan.module == "gdn_prefill_portable"
    assert plan == plan_prefill(SHAPE, device._replace(arch=planned))
    flags = compiler.device_flags(PAYLOAD.sources(plan.module, plan.variant, device.arch))
    assert f"arch=compute_{target[3:]},code={target}" in flags


@pytest.mark.parametrize(("arch", "planned"), [("sm_87", "sm_86"), ("sm_110", "sm_120")])
@pytest.mark.parametrize(
    "plan_for",
    [
        lambda device: plan_attention(AttentionShape(512, 512, 4, 16, 4, 128, "bf16"), device),
        lambda device: plan_decode(DecodeShape(4, 4, 16, 128, 128, "bf16"), device),
        lambda device: plan_kda(SHAPE, device, False),
        lambda device: plan_residuals(ResidualsShape(False, True, 4, 2, 512, 4096, "bf16"), device),
    ],
    ids=["attention", "decode", "kda", "residuals"],
)
def test_the_other_operations_take_such_a_card_too(plan_for, arch, planned):
    plan = plan_for(Device(arch, 16))
    assert plan == plan_for(Device(planned, 16))
    assert (plan.module, plan.variant, arch) in PAYLOAD.targets(arch)


def test_a_listed_card_is_compiled_for_as_itself():
    for module, variant, arch in PAYLOAD.targets():
        flags = compiler.device_flags(PAYLOAD.sources(module, variant, arch))
        assert arch == "cpu" or f"arch=compute_{arch[3:]},code={arch}" in flags


def test_planning_and_the_payload_take_the_same_cards():
    def modules(arch):
        return {target[:2] for target in PAYLOAD.targets(arch) if target[2] == arch}

    for arch in (f"sm_{number}{suffix}" for number in range(70, 135) for suffix in ("", "a")):
        if modules(arch):
            assert Device(arch, 16).planned_arch() in limits.SHARED_BYTES
            assert modules(arch) == modules("sm_80") or arch == "sm_90a"
        else:
            with pytest.raises(ValueError, match=f"the device is {arch};"):
                Device(arch, 16).planned_arch()
