"""The model notices each kind of mistake, and passes the same kernel without it."""

import pytest
import torch

import host_model
from host_model import ModelError, probing

pytestmark = pytest.mark.host_model


def run(mistake, wrong, seed=0):
    host_model.set_seed(seed)
    given = torch.tensor([wrong], dtype=torch.int32)
    return probing.launch("mistakes", "cpu", f"mistake_{mistake}", given, 2048, threads=128)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("registers", "cannot go from 40 to 32"),
        ("divergence", "different collectives"),
        ("uninitialised_barrier", "not initialised"),
        ("index", "index is out of bounds"),
        ("alignment", "misaligned"),
        ("just_past_the_end", "wrote out of bounds"),
        ("far_past_the_end", "access is out of bounds"),
        ("matrix_address", "16 bytes at shared offset 65024 are out of bounds"),
        ("barrier_unfenced", "no fence_async_proxy since its init"),
        ("write_during_load", "written while TMA was loading"),
        ("exit_during_load", "still being copied"),
        ("store_unfenced", "stored with no fence_async_proxy"),
        ("write_during_store", "written while TMA was storing"),
        ("wgmma_unfenced", "read with no fence_async_proxy"),
        ("write_operand", "operand at shared offset 0 (was written|is read with no fence)"),
        ("write_a_registers", "A registers of a wgmma were written"),
        ("write_accumulators", "accumulators of a wgmma were written"),
    ],
)
def test_a_broken_rule_is_named(mistake, message):
    with pytest.raises(ModelError, match=message):
        run(mistake, True)
    run(mistake, False)


@pytest.mark.parametrize("mistake", ["read_accumulators", "read_during_load", "read_during_copy"])
def test_an_early_read_sees_nan(mistake):
    assert run(mistake, True).view(torch.float32).isnan().any()
    assert not run(mistake, False).any()


def test_a_tensor_map_needs_a_base_in_memory_even_for_a_tile_outside_it():
    outside = torch.tensor([0, 64, 0, 0, 0, 0, 0, 0], dtype=torch.int32)

    def load(offset):
        options = {"threads": 128, "tensor_map": ("in", offset, *probing.ONE_TILE)}
        return probing.launch("conformance", "cpu", "probe_tma_load", outside, 2048, **options)

    assert not load(0).any()
    with pytest.raises(ModelError, match="access is out of bounds"):
        load(2**60)


def test_a_deadlock_says_who_waits_on_what_and_where():
    with pytest.raises(ModelError) as caught:
        run("deadlock", True)
    lines = probing.sources("mistakes").files["probes/mistakes.cu"].decode().splitlines()
    stuck = next(number for number, line in enumerate(lines, 1) if line.endswith("// stuck"))
    assert "warp 0, 1: waits for named barrier 3 (64 of 128 threads are there)" in str(caught.value)
    assert (
        "warp 2, 3: waits for parity 0 of the mbarrier at shared offset 24576 "
        f"(1 of 65 arrivals and 0 bytes are missing)\n    at probes/mistakes.cu:{stuck}"
    ) in str(caught.value)
    run("deadlock", False)


def test_the_seed_decides_the_schedule_and_some_starve_a_warp():
    def outcomes(wrong):
        return [bool(run("race", wrong, seed).any()) for seed in range(32)]

    assert set(outcomes(True)) == {False, True}
    assert outcomes(True) == outcomes(True)
    assert not any(outcomes(False))
