"""The suite can fail: each fault, planted in a copy of the Hopper kernel, fails one of its tests."""

import dataclasses
import re

import pytest
import torch

import host_model
from flashinfer_like import runtime
from flashinfer_like.jit import manifest
from gdn import test_lengths
from gdn.targets import Target

pytestmark = pytest.mark.host_model

# A pattern that matches one place in the module's sources, and its replacement.
FAULTS = {
    "dropped_barrier_wait": (r"shared\.t_and_p_ready\.wait\(\w+\);", ";"),
    "tail_mask_off_by_one": (r"(inside\[i\] =[^;<]*)<( chunk\.length)", r"\1<=\2"),
    "wrong_swizzle": (r"(\^ \(?lane) % 8", r"\1 % 4"),
}


def plant(sources, pattern, replacement):
    edits = {
        name: re.subn(pattern.encode(), replacement.encode(), text)
        for name, text in sources.files.items()
    }
    places = sum(count for _, count in edits.values())
    assert places == 1, f"{pattern} matches {places} places: bring FAULTS in line with the kernel"
    return dataclasses.replace(sources, files={name: text for name, (text, _) in edits.items()})


def run_a_test_of_the_suite():
    test_lengths.test_ragged_batch(Target("model-plain", seed=0), torch.bfloat16)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_the_suite(fault):
    sources = manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a")
    faulty = host_model.load(plant(sources, *FAULTS[fault]))
    with host_model.installed():
        run_a_test_of_the_suite()
    with host_model.installed():
        runtime.launcher = lambda *_: faulty  # Leaving the block puts the real one back.
        with pytest.raises((AssertionError, host_model.ModelError)):
            run_a_test_of_the_suite()
