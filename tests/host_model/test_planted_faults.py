"""The suite can fail: each fault, planted in a copy of a prefill kernel, fails a test."""

import dataclasses
import re

import pytest

import host_model
from flashinfer_like._core import runtime
from flashinfer_like.jit import manifest
from harness.gdn import PORTABLE_MODEL, GdnTarget
from host_model import test_schedules

pytestmark = pytest.mark.host_model


def ragged_batch(launcher):
    target = GdnTarget("model-plain", seed=0)
    with host_model.installed(), runtime.steered(launcher):
        target.verify(target.problem())


def hand_overs(launcher):
    test_schedules.test_every_schedule_gives_the_same_bits("model-plain", launcher)


def cuts(launcher):
    test_schedules.test_every_schedule_gives_the_same_bits("model-cut", launcher)


# A pattern that matches one place in the module's sources, its replacement, and a test to fail.
FAULTS = {
    "dropped_barrier_wait": (
        r"shared\.inverse_ready\.wait\(\w+\);(?=\s+hopper::start_abt_lower)",
        ";",
        ragged_batch,
    ),
    "tail_mask_off_by_one": (r"(bool inside =[^;<]*)<( chunk\.length)", r"\1<=\2", ragged_batch),
    "wrong_swizzle": (r"(\^ \(?lane) % 8", r"\1 % 4", ragged_batch),
    "dropped_wait_for_a_block": (r"ptx::wait_acquire\(flag[^;]*;", ";", hand_overs),
    "waiting_for_an_unstarted_block": (r"comes_first\(first\) != first", "false", hand_overs),
    "waiting_for_an_unstarted_round": (r"Claims\{problem\}\.settle\(place\)", "place", cuts),
    "dropped_wait_for_a_round": (r"ptx::wait_acquire\([^;]*kSummarised[^;]*;", ";", cuts),
}


def plant(sources, pattern, replacement):
    edits = {
        name: re.subn(pattern.encode(), replacement.encode(), text)
        for name, text in sources.files.items()
    }
    places = sum(count for _, count in edits.values())
    assert places == 1, f"{pattern} matches {places} places: bring FAULTS in line with the kernel"
    return dataclasses.replace(sources, files={name: text for name, (text, _) in edits.items()})


def test_a_planted_fault_in_the_portable_kernel_fails_the_suite():
    """Its loads overwrite keys that are still in use."""
    sources = manifest.verify().sources("gdn_prefill_portable", "bf16_k128", "sm_86")
    faulty = host_model.load(plant(sources, r"shared->consumed\.wait\([^;]*stages\);", ";"))
    with pytest.raises((AssertionError, host_model.ModelError)):
        test_schedules.test_every_schedule_gives_the_same_bits(PORTABLE_MODEL, lambda *_: faulty)


def test_the_same_build_passes_with_no_fault():
    sound = host_model.load(manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a"))
    ragged_batch(lambda *_: sound)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_the_suite(fault):
    pattern, replacement, test = FAULTS[fault]
    sources = manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a")
    faulty = host_model.load(plant(sources, pattern, replacement))
    with pytest.raises((AssertionError, host_model.ModelError)):
        test(lambda *_: faulty)
