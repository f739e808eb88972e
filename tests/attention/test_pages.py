"""Paged keys, counts of the keys in use, and the split of a long cache among blocks."""

import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import host_model
from flashinfer_like import varlen_attention
from flashinfer_like.dispatch.attention import LaunchArgs
from harness import oracle
from harness.attention import CAUSAL, EVERY_TILE, ON_THE_GPU, one_sequence, plan_of
from harness.targets import on, poison, recorded_launches

SPLITTING = on("model", "model-generic", *ON_THE_GPU)


def assert_like_packed(target, packed, paged):
    oracle.assert_same_bits(target.verify(paged), target.call(packed | {"output": None}))


@EVERY_TILE
@pytest.mark.parametrize("page_size", [16, 48, 64, 256])
def test_pages_give_the_bits_of_packed_keys(target, size, page_size):
    lengths = target.pick([1, 40, 0, 20, 3], cuda=[1, 700, 0, 20, 3, 129, 16])
    keys = target.pick([17, 300, 5, 7, 0], cuda=[17, 3000, 5, 7, 0, 768, 9001])
    heads = target.pick((4, 2), model=(2, 1), cuda=(16, 4))
    packed = target.problem(lengths, keys, heads, size, padding=2)
    assert_like_packed(target, packed, target.paged(packed, page_size))


@CAUSAL
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_other_dtypes(target, dtype, causal):
    packed = target.problem([20, 1], [150, 33], dtype=dtype) | {"causal": causal}
    assert_like_packed(target, packed, target.paged(packed))


@pytest.mark.parametrize("size", [8, (72, 40), 200], ids=str)
def test_head_sizes_between_the_tiles(target, size):
    target.verify(target.paged(target.problem([20, 1], [150, 33], (2, 2), size), 48))


def test_counts_around_the_ends_of_pages_and_blocks(target):
    keys = target.pick([1, 15, 16, 17, 63, 64, 65, 127, 128, 129], cuda=list(range(1, 260)))
    problem = target.paged(target.problem([2] * len(keys), keys, heads=(1, 1)))
    target.verify(problem | {"causal": False, "scale": 0.01})


def heads_first(x):
    return x.transpose(1, 2).contiguous().transpose(1, 2)


LAYOUTS = {
    "heads first": lambda k, v: (heads_first(k), heads_first(v)),
    "heads outermost": lambda k, v: [x.movedim(2, 0).contiguous().movedim(0, 2) for x in (k, v)],
    "K and V by page": lambda k, v: torch.stack([k, v], 1).unbind(1),
    "K and V by row": lambda k, v: torch.cat([k, v], 3).chunk(2, 3),
    "only V has heads first": lambda k, v: (k, heads_first(v)),
    "padded pages": lambda k, v: [torch.cat([x, x[:, :3] * torch.nan], 1)[:, :-3] for x in (k, v)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_engine_s_pool_is_read_in_place(target, layout):
    packed = target.problem([20, 1], [150, 33], heads=(2, 2), size=64)
    for page_size in (16, 128):
        problem = target.paged(packed, page_size)
        problem["k"], problem["v"] = LAYOUTS[layout](problem["k"], problem["v"])
        problem["block_table"] = problem["block_table"].long().T.contiguous().T
        problem["seqused_k"] = problem["seqused_k"].long().repeat_interleave(2)[::2]
        with recorded_launches() as launches:
            assert_like_packed(target, packed, problem)
        read = {x.data_ptr() for x in launches[0] if isinstance(x, torch.Tensor)}
        assert {problem[name].data_ptr() for name in ("k", "v", "block_table")} <= read


def test_sequences_may_share_pages(target):
    problem = target.paged(target.problem([20, 5, 1], [150, 100, 97]))
    problem["block_table"][1:, :6] = problem["block_table"][0, :6]
    target.verify(problem)


@pytest.mark.parametrize("page_size", [16, 128])
def test_an_entry_that_names_no_page_reads_as_zeros(target, page_size):
    problem = target.paged(target.problem([3] * 6, [140] * 6, heads=(1, 1)), page_size)
    table = problem["block_table"] = problem["block_table"].long()
    for row, entry in enumerate([-1, len(problem["k"]), 2**31 - 1, 2**28, 2**32 + 1, -(2**63)]):
        table[row, row % 2] = entry
    target.verify(problem)


def test_an_empty_pool_or_table(target):
    problem = target.paged(target.problem([3, 2], [20, 9]))
    output, lse = target.verify(problem | {name: problem[name][:0] for name in "kv"})
    assert not output.any() and lse.isfinite().all()
    output, lse = target.verify(problem | {"block_table": problem["block_table"][:, :0]})
    assert not output.any() and lse.isneginf().all()


@pytest.mark.parametrize("page_size", [16, 48, 256])
def test_pages_before_the_window_may_be_freed(target, page_size):
    """The first query of each sequence sees back to key 256, 271 and 288."""
    packed = target.problem([20, 1, 5], [316, 312, 333]) | {"window_size": (40, 0)}
    problem = target.paged(packed, page_size)
    for row, first in enumerate((256, 271, 288)):
        freed = problem["block_table"][row, : first // page_size]
        for name in "kv":
            problem[name][freed.long()] = torch.nan
        if row == 1:
            freed.fill_(-1)
    assert_like_packed(target, packed, problem)


@CAUSAL
def test_packed_keys_past_their_count_may_be_nan(target, causal):
    problem = target.problem([20, 5, 4], [200, 70, 9]) | {"causal": causal}
    for name in "kv":
        problem[name][130:200] = problem[name][203:270] = problem[name][270:] = torch.nan
    target.verify(problem | {"seqused_k": target.tensor([130, 3, 0])})


def test_a_count_is_clamped_to_the_keys_that_there_are(target):
    packed = target.problem([3] * 4, [32] * 4, heads=(1, 1))
    counts = {"seqused_k": target.tensor([33, -1, 2**32 + 5, -(2**63)], torch.int64)}
    for problem in (packed, target.paged(packed, width=2)):
        output, _ = target.verify(problem | counts)
        assert output.flatten(1).any(1).tolist() == 2 * ([True] * 3 + [False] * 3)


@settings(max_examples=10)
@given(data=st.data())
def test_any_lengths_pages_and_window(target, data):
    target.seed(0)
    keys = st.integers(0, target.pick(300, cuda=5000))
    pairs = data.draw(st.lists(st.tuples(st.integers(0, 40), keys), min_size=1, max_size=3))
    heads = data.draw(st.sampled_from([(1, 1), (2, 2), (3, 1)]))
    packed = target.problem(*zip(*pairs, strict=True), heads, 64)
    packed["causal"] = data.draw(st.booleans())
    packed["window_size"] = data.draw(st.tuples(st.just(-1) | keys, st.integers(-1, 20)))
    assert_like_packed(target, packed, target.paged(packed, 16 * data.draw(st.integers(1, 9))))


@contextlib.contextmanager
def splitting(target):
    """Inside, a few queries on some hundreds of keys are split. On a GPU it takes thousands."""
    with contextlib.ExitStack() as stack:
        if target.backend == "model":
            stack.enter_context(host_model.installed(sm_count=8))
            stack.enter_context(target.tuned("attention", segment_keys=128))
        launches = stack.enter_context(recorded_launches())
        yield
    assert plan_of(launches[0], LaunchArgs).segment_keys


@SPLITTING
@EVERY_TILE
def test_a_split_sequence_has_the_same_bits_in_any_batch(target, size):
    keys = target.pick([530, 40, 300], cuda=[20_001, 40, 7000])
    packed = target.problem([5, 30, 16], keys, target.pick((2, 1), cuda=(16, 4)), size, padding=2)
    problem = target.paged(packed)
    with splitting(target):
        together = target.verify(problem)
        problem["output"] = None
        oracle.assert_same_bits(target.call(packed | {"output": None}), together)
        with target.tuned("attention", spread_sequences=0):  # One block takes all the segments.
            oracle.assert_same_bits(target.call(problem), together)
        for index in (0, 2):
            alone, queries, _ = one_sequence(problem, index)
            oracle.assert_same_bits(target.call(alone), [x[queries] for x in together])


@SPLITTING
def test_more_split_sequences_than_the_workspace_has_room_for(target):
    count, keys = target.pick((6, 400), cuda=(40, 16_000))
    heads = target.pick((1, 1), cuda=(16, 4))
    lengths = [1 + 5 * index % 16 for index in range(count)]
    problem = target.paged(target.problem(lengths, [keys - 9 * x for x in lengths], heads, 64), 48)
    with splitting(target):
        together = target.verify(problem)
        for index in (0, count - 1):
            alone, queries, _ = one_sequence(problem, index)
            oracle.assert_same_bits(target.call(alone), [x[queries] for x in together])


@SPLITTING
@pytest.mark.parametrize(
    "change",
    [
        {"causal": False},
        {"window_size": (300, 0)},
        {"window_size": (3, 0)},
        {"deterministic": False},
    ],
    ids=["full", "window", "narrow window", "any bits"],
)
def test_a_split_with_each_option(target, change):
    problem = target.problem([16, 1], target.pick([513, 385], cuda=[8193, 3000]))
    with splitting(target):
        target.verify(target.paged(problem | change, 64))


@SPLITTING
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_a_split_in_other_dtypes_and_with_no_log_sum_exp(target, dtype):
    problem = target.paged(target.problem([3], [target.pick(400, cuda=4000)], dtype=dtype))
    with splitting(target):
        output, _ = target.verify(problem)
        assert torch.equal(varlen_attention(**problem | {"output": None}), output)


@SPLITTING
@pytest.mark.parametrize("rise", [-300, 300])
def test_segments_whose_scores_are_far_apart(target, rise):
    problem = target.problem([4], [target.pick(520, cuda=5200)])
    problem["q"][..., 0] = 128**0.5
    problem["k"][:, 0, 0] = torch.linspace(-400, rise - 400, len(problem["k"]))
    with splitting(target):
        target.verify(target.paged(problem))


@on(*ON_THE_GPU)
@pytest.mark.parametrize("page_size", [16, 256])
def test_a_few_queries_on_a_long_cache(target, page_size):
    packed = target.problem([16], [65_536], heads=(16, 4))
    assert_like_packed(target, packed, target.paged(packed, page_size))


@on(*ON_THE_GPU)
def test_a_graph_replays_with_other_splits(target):
    problem = target.paged(target.problem([100, 100, 100], [20_000] * 3, heads=(8, 2)))
    target.call(problem)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = varlen_attention(**problem, return_lse=True)
    for lengths, keys in [
        ([1, 16, 2], [20_000, 9000, 17]),
        ([300, 0, 0], [300, 20_000, 5]),
        ([0, 4, 200], [0, 19_999, 20_000]),
    ]:
        problem["cu_seqlens_q"].copy_(target.offsets(lengths))
        problem["seqused_k"].copy_(target.tensor(keys))
        problem["block_table"].copy_(problem["block_table"].roll(1, 0))
        poison(problem["output"])
        found = target.verify(problem, lambda: graph.replay() or result)
        oracle.assert_same_bits(target.call(problem | {"output": None}), found)


@on(*ON_THE_GPU)
@pytest.mark.heavy
@pytest.mark.parametrize("page_size", [16, 256])
def test_a_pool_past_2_to_the_31_elements(target, page_size):
    problem = target.paged(target.problem([200, 3], [900, 5000], heads=(16, 8)), page_size)
    wanted = target.verify(problem)
    skipped = 2**31 // problem["k"][0].numel() + 1
    moved = {"block_table": problem["block_table"] + skipped, "output": None}
    for name in "kv":
        pool = problem[name]
        moved[name] = poison(pool.new_empty(skipped + len(pool), *pool.shape[1:]))
        moved[name][skipped:] = pool
    oracle.assert_same_bits(target.call(problem | moved), wanted)
