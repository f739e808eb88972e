"""Gradients against float64. test_training.py has the backward pass among torch's tools."""

import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import host_model
from flashinfer_like.attention import reference
from flashinfer_like.dispatch.attention.backward import BackwardArgs
from harness import calls, oracle
from harness.attention import CAUSAL, EVERY_TILE, ON_THE_GPU, one_sequence, plan_of
from harness.attention_gradients import compare, differentiate, random_grads, verify
from harness.targets import on, recorded_launches

MASKS = {
    "causal": {},
    "full": {"causal": False},
    "window": {"causal": False, "window_size": (70, 21)},
}
EVERY_MASK = pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
CUDA_KERNELS = on("model", "model-generic", *ON_THE_GPU)


@contextlib.contextmanager
def quick_plan(target, one_pass=True, shared=True):
    """Inside, deterministic=False takes one pass or two where it can, and shares out the query
    heads or does not."""
    tiles = tuple(
        tile._replace(one_pass_keys=int(one_pass)) if tile.one_pass_keys else tile
        for tile in target.figures.attention_backward.tiles
    )
    waves = dict.fromkeys(("waves", "one_pass_waves"), 1000 if shared else 1e-3)
    with target.tuned("attention_backward", tiles=tiles, **waves):
        yield


@pytest.fixture(params=["deterministic", "quick"])
def mode(request, target):
    """The keyword for a call. The quick plan differs from the other in every way that it can."""
    if request.param == "deterministic":
        yield {"deterministic": True}
    else:
        with quick_plan(target):
            yield {"deterministic": False}


def test_the_reference_has_the_gradients_of_a_masked_softmax():
    torch.manual_seed(0)
    shapes = ((5, 4, 8), (9, 2, 8), (9, 2, 6))
    q, k, v = leaves = [torch.randn(*x).double().requires_grad_() for x in shapes]
    grads = torch.randn(5, 4, 6).double(), torch.randn(5, 4).double()
    scores = torch.einsum("thd,shd->ths", q, k.repeat_interleave(2, 1)) * 0.3
    scores = scores.where(torch.ones(5, 9).tril(4).triu(2).bool()[:, None], -torch.inf)
    output = torch.einsum("ths,shd->thd", scores.softmax(-1), v.repeat_interleave(2, 1))
    theirs = torch.autograd.grad((output, scores.logsumexp(-1)), leaves, grads)
    ours = reference.attention_gradients(*grads, *leaves, None, scale=0.3, window_size=(2, 5))
    torch.testing.assert_close(ours, list(theirs))


@on("cpu")
@pytest.mark.parametrize("index", range(3), ids=list("qkv"))
def test_the_check_finds_small_faults(target, index):
    problem = target.problem([200, 9], padding=1)
    grads = random_grads(target, problem)
    found = verify(target, problem, grads)
    for rows, factor, shift in (slice(200), 1.02, 0), (100, 1.1, 0), (209, 1, 1e-20):
        spoilt = [x.clone() for x in found]
        spoilt[index][rows] = factor * found[index][rows] + shift
        with pytest.raises(AssertionError, match=f"^d{'qkv'[index]}"):
            compare(problem, grads, spoilt)


@EVERY_TILE
@EVERY_MASK
def test_ragged_batch(target, size, mask):
    lengths = target.pick([1, 270, 0, 65], model=[1, 200, 0], cuda=[1, 3300, 0, 65, 128, 1025, 191])
    heads = target.pick((2, 1), model=(1, 1), cuda=(16, 4))
    verify(target, target.problem(lengths, heads=heads, size=size, padding=3) | mask)


@CUDA_KERNELS
@pytest.mark.parametrize(
    ("size", "one_pass", "shared"),
    [
        *((size, True, shared) for size in (64, 128, (104, 40)) for shared in (False, True)),
        *((size, False, True) for size in (64, 128, (192, 128), 256)),
    ],
    ids=str,
)
def test_each_quick_plan(target, size, one_pass, shared):
    lengths, keys = target.pick(([140, 3], [150, 0]), cuda=([1400, 3, 0, 700], [1500, 0, 9, 600]))
    problem = target.problem(lengths, keys, target.pick((2, 1), cuda=(12, 2)), size, padding=3)
    with quick_plan(target, one_pass, shared), recorded_launches() as launches:
        for mask in target.pick(MASKS, model=["causal" if shared else "window"]):
            verify(target, problem | MASKS[mask] | {"deterministic": False})
    plan = plan_of(launches[-1], BackwardArgs)
    assert (plan.one_pass, plan.head_parts > 1) == (one_pass and not target.generic, shared)


@CUDA_KERNELS
def test_query_heads_that_do_not_divide_evenly_among_jobs(target):
    problem = target.problem([40], heads=(5, 1), size=64) | {"deterministic": False}
    parts, waves = set(), 1.0
    while max(parts, default=0) < 4:
        waves *= 1.3
        figures = dict.fromkeys(("waves", "one_pass_waves"), waves / target.pick(4, cuda=300))
        with target.tuned("attention_backward", **figures), recorded_launches() as launches:
            verify(target, problem)
        parts.add(plan_of(launches[-1], BackwardArgs).head_parts)
    assert {2, 3} <= parts


@EVERY_MASK
def test_unequal_counts_of_queries_and_keys(target, mask, mode):
    lengths, keys = [3, 140, 5, 0, 70], [300, 20, 0, 9, 161]
    for size in target.pick([64, 128, (192, 128), 256], model=[64]):
        verify(target, target.problem(lengths, keys, (1, 1), size) | mask | mode)


@EVERY_TILE
def test_lengths_around_the_tiles(target, size):
    lengths = target.pick([31, 32, 33, 63, 64, 65, 127, 128, 129], model=[33, 63, 128, 129])
    lengths = target.pick(lengths, cuda=list(range(1, 260)))
    verify(target, target.problem(lengths, heads=(1, 1), size=size))


def test_a_mask_s_edges_around_the_end_of_a_block(target, mode):
    """With flat weights in a narrow window, each pair counts."""
    keys = [167 + step for step in target.pick((-1, 0, 1), cuda=range(-70, 70))]
    options = {"causal": False, "window_size": (4, 2), "scale": 0.01}
    for size in target.pick([64, 128, (192, 128), 256], model=[128]):
        verify(target, target.problem([41] * len(keys), keys, (1, 1), size) | options | mode)


@pytest.mark.parametrize("heads", [(3, 1), (3, 3), (6, 2)], ids=str)
def test_head_groups(target, heads, mode):
    lengths = target.pick([170, 3], model=[70], cuda=[1700, 3])
    verify(target, target.problem(lengths, heads=heads, size=target.pick(128, model=64)) | mode)


@pytest.mark.parametrize(
    "size", [8, 40, 72, (136, 72), (64, 8), (40, 128), (72, 256), 248], ids=str
)
def test_head_sizes_between_the_tiles(target, size):
    verify(target, target.problem([70, 2], heads=target.pick((4, 2), model=(1, 1)), size=size))


def test_fp16(target, mode):
    for size in target.pick([64, 128, (192, 128), 256], model=[128]):  # each is a build
        verify(target, target.problem([140, 9], size=size, dtype=torch.float16) | mode)


@on("cpu", "model", "cuda")
@EVERY_MASK
def test_fp32(target, mask, mode):
    for size in target.pick([(40, 24), 128, 256], model=[(40, 24)]):
        problem = target.problem([100, 9], [120, 5], (2, 1), size, torch.float32, padding=2)
        verify(target, problem | mask | mode)


@settings(max_examples=8)
@given(data=st.data())
def test_any_lengths_heads_and_window(target, data):
    target.seed(0)
    length = st.integers(0, target.pick(150, model=90, cuda=900))
    pairs = data.draw(st.lists(st.tuples(length, length), min_size=1, max_size=3))
    heads = data.draw(st.sampled_from([(1, 1), (2, 2), (3, 1)]))
    size = data.draw(st.sampled_from([(8, 8), (64, 40), *target.pick([], cpu=[(1, 33), (31, 5)])]))
    dtype = data.draw(st.sampled_from([torch.bfloat16, torch.float32]))
    side = st.integers(-1, 3) | length
    problem = target.problem(*zip(*pairs, strict=True), heads, size, dtype, padding=1)
    problem |= {"causal": False, "window_size": data.draw(st.tuples(side, side))}
    with quick_plan(target):
        verify(target, problem | {"deterministic": data.draw(st.booleans())})


@settings(max_examples=6)
@given(data=st.data())
def test_any_offsets_count_as_their_running_maximum(target, data):
    target.seed(0)
    count = data.draw(st.integers(1, 4))
    offset = st.integers(-5, 100) | st.sampled_from([-(2**40), 2**31, 2**40])
    problem = target.problem([60], [90], heads=(1, 1), size=64)
    for name in ("cu_seqlens_q", "cu_seqlens_k"):
        offsets = data.draw(st.lists(offset, min_size=count, max_size=count))
        problem[name] = target.tensor(offsets, torch.int64)
    verify(target, problem)


def test_more_sequences_than_a_warp_scans_at_once(target):
    lengths = [(7 * i) % 5 for i in range(target.pick(36, cuda=2050))]
    keys = [2 ** (i % 7) + i % 3 - 1 for i in range(len(lengths))]
    verify(target, target.problem(lengths, keys, heads=(1, 1), size=64))


def test_nothing_to_attend_to(target, mode):
    for lengths, keys in ([], None), ([0], None), ([0], [4]), ([70], [0]):
        for padding in (0, 2):
            found = verify(target, target.problem(lengths, keys, padding=padding) | mode)
            assert not any(x.any() for x in found)


def test_no_offsets_mean_one_sequence(target, mode):
    verify(
        target, target.problem([20], [90]) | dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k")) | mode
    )


def test_a_query_with_no_key_passes_no_gradient_on(target, mode):
    problem = target.problem([150, 4], [10, 0], size=64) | mode
    grads = random_grads(target, problem)
    for grad in grads:
        grad[:140] = grad[150:] = torch.nan
    grad_q, _, _ = verify(target, problem, grads)
    assert not grad_q[:140].any() and grad_q[140:150].any()


def test_keys_before_the_window_get_zeros_and_their_blocks_are_not_read(target, mode):
    problem = target.problem([20], [600], size=64) | {"window_size": (50, 0)} | mode
    for name in "kv":
        problem[name][:380] = torch.nan
    _, grad_k, grad_v = verify(target, problem)
    assert not grad_k[:530].any() and not grad_v[:530].any() and grad_v[530].any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_stays_in_its_sequence(target, value, mode):
    """The clean sequence lies between a spoilt one and spoilt padding."""
    for size in target.pick([64, 128, (192, 128), 256], model=[128]):
        problem = target.problem([5, 39], size=size, padding=30) | mode
        grads = random_grads(target, problem)
        for tensor in (*grads, *map(problem.get, "qkv")):
            tensor[:5] = tensor[44:] = value
        found = differentiate(problem, grads)
        alone, rows, _ = one_sequence(problem, 1)
        compare(alone, [x[rows] for x in grads], [x[rows] for x in found])
        assert not any(x[44:].any() for x in found)


def test_either_result_alone_may_be_used(target, mode):
    problem = target.problem([70, 3], size=64) | mode
    grad_output, grad_lse = random_grads(target, problem)
    verify(target, problem, [grad_output])
    _, _, grad_v = verify(target, problem, [torch.zeros_like(grad_output), grad_lse])
    assert not grad_v.any()


def fused(*tensors):
    return torch.cat(tensors, 1).split([x.shape[1] for x in tensors], 1)


LAYOUTS = {
    "fused": fused,
    "heads first": lambda *given: [x.transpose(0, 1).contiguous().transpose(0, 1) for x in given],
    "spaced": lambda *given: [calls.spaced(x) for x in given],
    "unaligned": lambda *given: [torch.cat([x[..., :1], x], -1)[..., 1:] for x in given],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(target, layout):
    problem = target.problem([40, 9], heads=(2, 2), size=64)
    grad_output, grad_lse = grads = random_grads(target, problem)
    q, k, v, grad_output = LAYOUTS[layout](*map(problem.get, "qkv"), grad_output)
    changed = {"q": q, "k": k, "v": v, "cu_seqlens_q": problem["cu_seqlens_q"].long()}
    found = differentiate(problem | changed, [grad_output, grad_lse.T.contiguous().T])
    oracle.assert_same_bits(found, differentiate(problem, grads))


@pytest.mark.parametrize("kept", [(1, 1, 1), (1, 2, 64), (49, 1, 64)], ids=str)
def test_expanded_gradients(target, kept):
    """A sum or a mean of the results gives these."""
    problem = target.problem([40, 9], size=64)
    grad_output = target.normal(*kept, dtype=torch.bfloat16).expand(49, 2, 64)
    verify(target, problem, [grad_output, target.normal(*kept[:2]).expand(49, 2)])


def test_a_sequence_has_the_same_bits_in_any_batch(target):
    lengths = target.pick([30, 150, 9], cuda=[30, 1500, *[300] * 60])
    for size in target.pick([64, 128, (192, 128), 256], model=[64]):
        problem = target.problem(lengths, heads=target.pick((3, 1), cuda=(8, 2)), size=size)
        grads = random_grads(target, problem)
        alone, rows, _ = one_sequence(problem, 1)
        together = [x[rows] for x in differentiate(problem, grads)]
        oracle.assert_same_bits(differentiate(alone, [x[rows] for x in grads]), together)


@on("model", "model-generic")
def test_every_schedule_gives_the_same_bits(target):
    problem = target.problem([1, 140, 2], [9, 260, 1], heads=(1, 1), size=64)
    grads = random_grads(target, problem)
    wanted = verify(target, problem, grads)
    for seed in range(4):
        with host_model.installed(sm_count=1 + seed % 3, seed=seed):
            oracle.assert_same_bits(differentiate(problem, grads), wanted)


@CAUSAL
@pytest.mark.parametrize("score", [-200, 200])
def test_scores_far_from_zero(target, score, causal, mode):
    """A key past the end reads as zeros, and its weight would overflow."""
    problem = target.problem([70, 1], heads=(1, 1), size=64) | {"causal": causal} | mode
    problem["q"][..., 0] = 64
    problem["k"][..., 0] = score / 8
    verify(target, problem)


def test_a_hidden_key_that_would_outweigh_the_rest(target, mode):
    problem = target.problem([70], heads=(1, 1), size=64) | {"window_size": (9, 0)} | mode
    problem["q"][..., 0] = 64
    problem["k"][..., 0] = 0
    problem["k"][40, 0, 0] = 25
    verify(target, problem)


@pytest.mark.parametrize("scale", [0.0, 1e-50, 1.0, -0.1])
def test_scales(target, scale):
    verify(target, target.problem([70], heads=(1, 1), size=64) | {"scale": scale})


@on(*ON_THE_GPU)
@EVERY_TILE
@pytest.mark.parametrize("deterministic", [True, False])
def test_long_sequences(target, size, deterministic):
    problem = target.problem([300, 6000], [33_000, 6000], heads=(6, 2), size=size)
    for mask in ({}, {"causal": False}, {"window_size": (2047, 0)}):
        verify(target, problem | mask | {"deterministic": deterministic})
