"""`warmup` can load every module of the payload, and `build` can make just what it loads."""

import inspect

import pytest
import torch

from flashinfer_like import warmup
from flashinfer_like._core import runtime
from flashinfer_like.cli.build import list_builds
from flashinfer_like.cli.selection import Selection, family_of
from flashinfer_like.jit import manifest

SWITCHES = [x.name for x in inspect.signature(warmup).parameters.values() if x.annotation is bool]
BY_FAMILY = {
    ("gdn",): {"steps": True},
    ("kda",): {"gdn": False, "channel_gates": True},
    ("attention",): {"gdn": False, "attention_dim": 128},
    ("conv", "norm"): {"gdn": False, "layer": True},
    ("residuals",): {"gdn": False, "residuals": True},
    ("carry",): {"gdn": False, "distributed": True},
}


def loaded(arch, dtype, **keywords):
    """The (module, variant) that a warm-up asks for. Nothing is compiled or launched."""
    found = set()

    def launcher(module, variant, _):
        found.add((module, variant))
        return lambda *arguments: None

    with runtime.steered(launcher, arch=arch, processors=8):
        warmup("cpu", dtype, **keywords)
    return found


def test_some_warmup_loads_each_variant_of_each_module():
    everything = dict.fromkeys(SWITCHES, True) | {"attention_dim": 64}
    found = loaded("cpu", torch.float32, **everything)
    for arch in ("sm_80", "sm_90a"):
        wide = {"attention_dim": 64, "residuals": True, "training": True}
        found |= loaded(arch, torch.float32, gdn=False, **wide)
        for dtype in (torch.bfloat16, torch.float16):
            for sizes in (
                {"key_dim": 64},
                {"attention_dim": 128},
                {"attention_dim": 192, "attention_value_dim": 128},
                {"attention_dim": 256, "key_dim": 256, "channel_gates": False},
            ):
                found |= loaded(arch, dtype, **everything | sizes)
    assert found == {target[:2] for target in manifest.verify().targets()}


def test_the_table_here_has_every_family():
    families = {family_of(module) for module in manifest.verify().modules}
    assert {family for group in BY_FAMILY for family in group} == families


@pytest.mark.parametrize("families", BY_FAMILY, ids="-".join)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("arch", ["cpu", "sm_89"])
def test_a_partial_build_has_the_modules_of_that_warmup_and_no_others(families, training, arch):
    builds = list_builds([arch], Selection(families, ("fp16",), training)).values()
    built = {(sources.module, sources.variant) for sources in builds}
    needed = loaded(arch, torch.float16, training=training, **BY_FAMILY[families])
    assert needed <= built and dict(needed).keys() == dict(built).keys()
