"""The suite can fail: each fault, planted in a copy of a prefill kernel, fails a test."""

import dataclasses
import re

import pytest
import torch

import host_model
from flashinfer_like.jit import manifest
from gdn import test_lengths
from gdn.targets import PORTABLE_MODEL, Target
from host_model import test_schedules

pytestmark = pytest.mark.host_model


def ragged_batch():
    with host_model.installed():
        test_lengths.test_ragged_batch(Target("model-plain", seed=0), torch.bfloat16)


def hand_overs():
    test_schedules.test_every_schedule_gives_the_same_bits("model-plain")


def cuts():
    test_schedules.test_every_schedule_gives_the_same_bits("model-cut")


# A pattern that matches one place in the module's sources, its replacement, and a test to fail.
FAULTS = {
    "dropped_barrier_wait": (
        r"shared\.inverse_ready\.wait\(\w+\);(?=\s+constexpr bool kLowerT)",
        ";",
        ragged_batch,
    ),
    "tail_mask_off_by_one": (r"(bool inside =[^;<]*)<( chunk\.length)", r"\1<=\2", ragged_batch),
    "wrong_swizzle": (r"(\^ \(?lane) % 8", r"\1 % 4", ragged_batch),
    "dropped_wait_for_a_block": (r"ptx::wait_acquire\(flag[^;]*;", ";", hand_overs),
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


def test_a_planted_fault_in_the_portable_kernel_fails_the_suite(monkeypatch):
    """Its loads overwrite keys that are still in use."""
    sources = manifest.verify().sources("gdn_prefill_portable", "bf16_k128", "sm_86")
    faulty = host_model.load(plant(sources, r"shared->consumed\.wait\([^;]*stages\);", ";"))
    monkeypatch.setattr(host_model, "launcher", lambda *_: faulty)
    with pytest.raises((AssertionError, host_model.ModelError)):
        test_schedules.test_every_schedule_gives_the_same_bits(PORTABLE_MODEL)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_the_suite(fault, monkeypatch):
    pattern, replacement, test = FAULTS[fault]
    sources = manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a")
    faulty = host_model.load(plant(sources, pattern, replacement))
    test()
    monkeypatch.setattr(host_model, "launcher", lambda *_: faulty)
    with pytest.raises((AssertionError, host_model.ModelError)):
        test()
