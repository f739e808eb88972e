"""The sliding window's forward pass. test_gradients.py has its backward."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import oracle
from harness.attention import EVERY_TILE, ON_THE_GPU, expected, one_sequence
from harness.targets import on


def window(before, after):
    return {"causal": False, "window_size": (before, after)}


@pytest.mark.parametrize("queries", [5, 12])
@pytest.mark.parametrize(("before", "after"), [(2, 1), (0, 0), (-1, 2), (3, -1)])
def test_the_reference_is_torch_s_attention_under_a_band(queries, before, after):
    torch.manual_seed(0)
    q, k, v = (torch.randn(*x).double() for x in ((queries, 4, 8), (9, 2, 8), (9, 2, 6)))
    output, _ = expected({"q": q, "k": k, "v": v, "cu_seqlens_q": None} | window(before, after))
    mask = torch.ones(queries, 9, dtype=torch.bool)
    mask = mask if after < 0 else mask.tril(9 - queries + after)
    mask = mask if before < 0 else mask.triu(9 - queries - before)
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    torch.testing.assert_close(output, theirs.transpose(0, 1))


@EVERY_TILE
@pytest.mark.parametrize("sides", [(100, 0), (37, 150)], ids=str)
def test_ragged_batch(target, size, sides):
    lengths = target.pick([1, 330, 0, 65], cuda=[1, 3300, 0, 65, 128, 1025, 191])
    heads = target.pick((2, 1), model=(1, 1), cuda=(16, 4))
    target.verify(target.problem(lengths, heads=heads, size=size, padding=3) | window(*sides))


@pytest.mark.parametrize("sides", [(0, 0), (20, 5), (-1, 30), (130, -1)], ids=str)
def test_unequal_counts_of_queries_and_keys(target, sides):
    lengths, keys = [3, 140, 5, 0, 70], [500, 20, 0, 9, 161]
    target.verify(target.problem(lengths, keys, heads=(1, 1)) | window(*sides))


@EVERY_TILE
def test_each_edge_around_the_end_of_a_block(target, size):
    """With flat weights, one key too many shows in the log-sum-exp."""
    edge = 160 if size == 256 and not target.generic else 128
    steps = target.pick((-1, 0, 1), cuda=range(-17, 18))
    problem = target.problem([17] * len(steps), [edge + 57 + x for x in steps], (1, 1), size)
    target.verify(problem | window(40, 0) | {"scale": 0.01})
    problem = target.problem([40] * len(steps), [edge + 30 + x for x in steps], (1, 1), size)
    target.verify(problem | window(3, 9) | {"scale": 0.01})


def test_a_window_of_one_key_copies_the_values(target):
    problem = target.problem([150, 3], heads=(1, 1))
    assert torch.equal(target.verify(problem | window(0, 0))[0], problem["v"])


def test_two_ways_to_say_one_mask_give_the_same_bits(target):
    problem = target.problem([140, 9], heads=(1, 1)) | {"output": None}
    for one, other in [
        ({"causal": True}, window(-1, 0)),
        ({"causal": True, "window_size": [30, 50]}, window(30, 0)),
        ({"causal": False}, window(2**31 + 5, 2**62)),
    ]:
        oracle.assert_same_bits(target.call(problem | one), target.call(problem | other))


def test_blocks_before_the_window_are_not_read(target):
    problem = target.problem([20], [600]) | window(50, 0)
    for name in "kv":
        problem[name][:380] = torch.nan
    target.verify(problem)


def test_scores_that_outweigh_the_rest_do_not_reach_past_the_window(target):
    problem = target.problem([200], heads=(1, 1)) | window(30, 4)
    problem["q"][..., 0] = 128**0.5
    problem["k"][[0, 130], 0, 0] = 200
    target.verify(problem)


def test_a_sequence_has_the_same_bits_in_any_batch(target):
    problem = target.problem([30, 150, 70], [77, 290, 70], heads=(3, 1)) | window(60, 7)
    alone, queries, _ = one_sequence(problem, 1)
    oracle.assert_same_bits(target.call(alone), [x[queries] for x in target.call(problem)])


@settings(max_examples=10)
@given(data=st.data())
def test_any_window(target, data):
    target.seed(0)
    length = st.integers(0, target.pick(150, cuda=900))
    pairs = data.draw(st.lists(st.tuples(length, length), min_size=1, max_size=3))
    heads = data.draw(st.sampled_from([(1, 1), (2, 1), (3, 1)]))
    size = data.draw(st.sampled_from([(8, 8), (64, 40), *target.pick([], cpu=[(1, 33), (31, 5)])]))
    dtype = data.draw(st.sampled_from([torch.bfloat16, torch.float32]))
    side = st.integers(-1, 3) | length
    problem = target.problem(*zip(*pairs, strict=True), heads, size, dtype)
    target.verify(problem | window(data.draw(side), data.draw(side)))


@on(*ON_THE_GPU)
@EVERY_TILE
def test_long_sequences(target, size):
    problem = target.problem([300, 20_000, 8], [33_000, 20_000, 50_000], (4, 2), size)
    for sides in (4095, 0), (1000, 1000):
        target.verify(problem | window(*sides))
