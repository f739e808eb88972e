"""Head sizes other than 128, which the portable kernel serves on every card."""

from itertools import product

import pytest
import torch

import host_model
from flashinfer_like.dispatch import Device, PrefillShape, limits, plan_prefill
from flashinfer_like.dispatch.entries import Winner, Winners
from flashinfer_like.dispatch.gdn.portable import LaunchArgs
from flashinfer_like.dispatch.winners import tuning_key
from flashinfer_like.jit import manifest
from harness import oracle
from harness.gdn import PORTABLE_GPU_ROUTES, PORTABLE_MODEL, GdnTarget
from harness.targets import on

EVERY_PAIR = list(product(limits.CUDA_HEAD_SIZES, repeat=2))
H100 = Device("sm_90a", 132)


def shape(sizes, tokens=65_536, sequences=1, heads=4):
    return PrefillShape(tokens, sequences, tokens // sequences, *[heads] * 3, *sizes, "bf16", 8)


@on("model-portable-old-plain", "model-portable-old-cut", "cuda", *PORTABLE_GPU_ROUTES)
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((96, 192), torch.bfloat16),
        ((32, 32), torch.float16),
        ((64, 160), torch.bfloat16),  # V does not divide evenly among the blocks
        ((256, 32), torch.float16),  # most warps have rows of M alone
        ((160, 256), torch.bfloat16),
    ],
    ids=str,
)
def test_every_option(target, sizes, dtype):
    lengths = target.pick([200, 0, 3], cuda=[1300, 0, 3, 640])
    target.verify(target.engine_step(lengths, dtype=dtype, padding=5, sizes=sizes))


@on("cuda-portable-plain", "cuda-portable-old-cut")
def test_every_pair_of_sizes(target):
    for sizes in EVERY_PAIR:
        target.verify(target.problem([400, 1, 63], (1, 2), sizes=sizes))


@on("model", "cuda")
def test_hopper_falls_back_by_itself(target):
    problem = target.problem([70, 3], sizes=(96, 192))
    assert target.prepare(problem).plan.module == "gdn_prefill_portable"
    target.verify(problem)


@on(PORTABLE_MODEL, "cuda-portable")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_transposed_states(target, dtype):
    problem = target.problem([70, 3], sizes=(96, 32))
    pool = target.pool(problem, 2, dtype).mT.contiguous().mT
    target.verify(problem | {"initial_state": pool, "output_state": pool})


@pytest.mark.host_model
@pytest.mark.parametrize("sizes", [(32, 160), (160, 32)], ids=str)
@pytest.mark.parametrize("route", ["plain", "cp"])
def test_blocks_that_share_a_head_hand_their_rows_over(sizes, route):
    target = GdnTarget(f"model-{route}", seed=0)
    problem = target.problem([1200] if route == "cp" else [380] * 5, (1, 1), sizes=sizes)
    problem["_cp_chunk_len"] = 384
    sm_count = 4 if sizes[0] < sizes[1] else 2 if route == "plain" else 8
    with host_model.installed(sm_count, arch="sm_80"):
        assert LaunchArgs(*target.prepare(problem).plan.launch_args).shortest_part > 0
        oracle.assert_same_bits(target.verify(problem), target.results(problem))


@pytest.mark.parametrize("arch", limits.SHARED_BYTES)
def test_every_card_has_a_plan_for_every_size(arch):
    payload = manifest.verify()
    for sizes, use_cp in product(EVERY_PAIR, (False, True)):
        plan = plan_prefill(shape(sizes), Device(arch, 108), use_cp, backend="portable")
        launch = LaunchArgs(*plan.launch_args)
        assert (plan.module, plan.variant, arch) in payload.targets()
        assert launch.blocks <= 108 and plan.workspace_bytes < 100 * 2**20
        state_warps = plan.stages[0].threads // 32 - 4
        assert 16 * state_warps << launch.split_values >= max(sizes[1], use_cp * sizes[0])


def test_the_backend_chooses_the_kernel():
    usual = shape((128, 128))
    assert plan_prefill(usual, H100).module == "gdn_prefill_hopper"
    assert plan_prefill(usual, H100, backend="portable").module == "gdn_prefill_portable"
    assert plan_prefill(usual, Device("sm_100a", 148)).module == "gdn_prefill_portable"


def test_the_portable_kernel_cuts_only_when_the_card_would_idle():
    assert plan_prefill(shape((96, 192)), H100).route == "cp"
    assert plan_prefill(shape((96, 192), sequences=64), H100).route == "plain"
    assert plan_prefill(shape((96, 192)), H100, True, batch_invariant=True).route == "plain"


@pytest.mark.parametrize(("arch", "route"), [("sm_80", "plain"), ("sm_90a", "cp")])
def test_a_winner_counts_only_for_the_kernel_that_was_tuned(arch, route):
    usual, device = shape((128, 128)), Device(arch, 108)
    device = device._replace(winners=Winners({tuning_key(usual, device): Winner(1, False, 1)}))
    assert plan_prefill(usual, device, backend="portable").route == route
