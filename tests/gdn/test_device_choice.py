"""With no hint, the Hopper kernel chooses its V split and cuts from the real lengths."""

from dataclasses import replace

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill, tuning
from flashinfer_like.dispatch.gdn.hopper import LaunchArgs
from flashinfer_like.gdn.signatures import PREFILL
from harness import oracle
from harness.targets import on, position, recorded_launches

H100 = Device("sm_90a", 132, "NVIDIA H100")
ALWAYS = replace(H100.tuning, prefill=replace(tuning.HOPPER, chunks_to_choose=0))
STATE_FLOATS = 128 * 128


def cuts_made(target, problem):
    """Verify the call. Returns how many cuts it made, by the states in its poisoned workspace."""
    with recorded_launches() as launches:
        target.verify(problem)
    (arguments,) = launches
    launch = LaunchArgs._make(arguments[-len(LaunchArgs._fields) :])
    workspace = arguments[position(PREFILL, "workspace")]
    assert launch.device_chooses
    firsts = workspace.view(torch.float32)[::STATE_FLOATS]
    hand_overs = launch.blocks if launch.shortest_part else 0
    cut_states = (workspace.numel() // 4 // STATE_FLOATS - hand_overs) // 2
    return int(firsts[hand_overs:][:cut_states].isfinite().sum()) // problem["g"].shape[1]


@on("model")
@pytest.mark.parametrize(
    ("lengths", "cut"),
    [([2500, 0, 70], True), ([130, 1, 200], False), ([70] * 10, False), ([20] * 40 + [200], False)],
    ids=["long", "short", "equal", "many"],
)
def test_only_a_long_sequence_is_cut(target, lengths, cut):
    with runtime.steered(processors=9, figures=ALWAYS):
        assert bool(cuts_made(target, target.problem(lengths, heads=(1, 1), padding=3))) == cut


@on("cuda")
@pytest.mark.parametrize(
    ("lengths", "cut"),
    [
        ([8000, 0, 192], True),
        ([4000, 4192], True),
        ([1024] * 8, False),
        ([128] * 64, False),
        ([1] * 50 + [8142], True),
    ],
)
def test_batches_of_one_size_get_their_own_cuts(target, lengths, cut):
    problem = target.problem(lengths, heads=(2, 8))
    assert bool(cuts_made(target, problem)) == cut
    if not cut:
        oracle.assert_same_bits(
            target.results(problem), target.results(problem | {"use_cp": False})
        )


@on("cuda")
def test_a_graph_chooses_again_at_each_replay(target):
    problem = target.engine_step([2048] * 4, heads=(2, 8))
    prepared, graph = target.prepare(problem), torch.cuda.CUDAGraph()
    assert prepared.plan.launch_args.device_chooses
    prepared.run()
    with torch.cuda.graph(graph):
        results = prepared.run()
    for lengths in (
        [8000, 1, 0, 63],
        [64] * 4,
        [3000, 3000, 2000, 192],
        [0] * 4,
        [8000, 64, 64, 64],
    ):
        problem["cu_seqlens"].copy_(target.offsets(lengths))
        target.verify(problem, lambda: graph.replay() or results)


@pytest.mark.parametrize(
    ("shape", "options", "is_open"),
    [
        ((8192, 4, 8192), {}, True),
        ((8192, 4, 8000), {}, False),
        ((8192, 1, 8192), {}, False),
        ((1000, 4, 1000), {}, False),
        ((8192, 4, 8192), {"use_cp": True}, False),
        ((8192, 4, 8192), {"use_cp": False}, False),
        ((8192, 4, 8192), {"cp_chunk_len": 512}, False),
        ((8192, 4, 8192), {"batch_invariant": True}, False),
    ],
)
def test_the_device_chooses_only_what_the_caller_leaves_open(shape, options, is_open):
    plan = plan_prefill(PrefillShape(*shape, 4, 4, 16, 128, 128, "bf16", 8), H100, **options)
    assert plan.launch_args.device_chooses == is_open
