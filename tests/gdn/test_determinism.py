"""The same input gives the same bits: again, in another batch, on other threads and streams."""

import pytest

import flashinfer_like
from harness import concurrency, oracle
from harness.gdn import GPU_ROUTES, MODEL_ROUTES
from harness.targets import on, repeats


def test_a_repeated_call_gives_the_same_bits(target):
    """On the model each launch gets another schedule."""
    problem = target.problem([target.pick(512, model=256), *[6] * target.pick(48, model=4)])
    first = target.verify(problem)
    for _ in repeats(target.pick(2, cuda=10)):
        oracle.assert_same_bits(target.results(problem), first)


@pytest.mark.parametrize("fused", [False, True], ids=["plain", "fused"])
def test_batch_invariance(target, fused):
    length = target.pick(330, cuda=5000)
    others = [
        1 + 37 * index % target.pick(70, cuda=900) for index in range(target.pick(61, model=5))
    ]
    batch = target.problem([*others[:3], length, *others[3:]]) | {"batch_invariant": True}
    if fused:
        batch |= target.raw_gates(batch)
    output, state = target.verify(batch)
    start = sum(others[:3])
    alone = batch | oracle.tokens(batch, start, start + length)
    alone |= {"cu_seqlens": None, "initial_state": batch["initial_state"][3:4]}
    for change in ({}, {"max_seqlen": 1}):
        found = target.results(alone | change)
        oracle.assert_same_bits(found, (output[start : start + length], state[3:4]))


@on("cpu", "model", "cuda")
def test_batch_invariance_overrides_use_cp(target):
    problem = target.problem([target.pick(330, cuda=5000)], (1, 1)) | {"batch_invariant": True}
    expected = target.verify(problem)
    for use_cp in (False, True):
        oracle.assert_same_bits(target.results(problem | {"use_cp": use_cp}), expected)


@on("cpu")
def test_the_cpu_accepts_every_route_and_backend_name(target):
    problem = target.problem()
    expected = target.verify(problem)
    routes = [{"use_cp": False}, {"use_cp": True}, {"_cp_chunk_len": 64}]
    for change in [*routes, *({"backend": b} for b in ("flashinfer", "cake_gdn", "portable"))]:
        oracle.assert_same_bits(target.results(problem | change), expected)


@on("cpu", *MODEL_ROUTES[:1], *GPU_ROUTES)
def test_threads_with_the_same_shape_equal_serial_runs(target):
    buffers = {"output": None, "output_state": None}
    problems = [target.problem() | buffers | target.route for _ in range(3)]
    function = flashinfer_like.chunk_gated_delta_rule
    concurrency.run_on_threads(target, lambda problem: function(**problem), problems)


def replay_on_two_streams(target, heads, variants, replays):
    problems = [target.problem(variants[0], heads) for _ in range(2)]
    target.verify(problems[0])
    concurrency.replay_on_two_streams(target, problems, variants, replays)


@on(*GPU_ROUTES)
@pytest.mark.parametrize("replays", [12, pytest.param(10_000, marks=pytest.mark.heavy)])
def test_replays_with_changing_lengths_on_two_streams(target, replays):
    variants = [
        [3000, 0, 0, 0, 0],
        [600, 600, 600, 600, 600],
        [1, 2900, 37, 1, 61],
        [1400, 0, 1399, 65, 0],
        [0, 0, 0, 0, 0],
        [64, 128, 1, 1, 2049],
    ]
    replay_on_two_streams(target, (2, 8), variants, replays)


@pytest.mark.heavy
@on("cuda-plain", "cuda-cp", "cuda-portable")
@pytest.mark.parametrize(
    ("heads", "lengths"),
    [((4, 8), [512] + [6] * 48), ((16, 48), [1238, 1199, 1240, 1216, 1187, 1203, 519])],
    ids=["one_long", "48_heads"],
)
def test_thousands_of_replays_of_uneven_batches(target, heads, lengths):
    replay_on_two_streams(target, heads, [lengths], 2000)
