"""Results against float64, at the edges of tiles, sequences and number formats."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.attention import CAUSAL, ON_THE_GPU, expected
from harness.targets import on

SIZES = pytest.mark.parametrize("size", [64, 128, 256])


def test_the_reference_is_torch_s_attention_aligned_to_the_end():
    torch.manual_seed(0)
    q, (k, v) = torch.randn(5, 4, 8).double(), torch.randn(2, 9, 2, 8).double()
    output, lse = expected({"q": q, "k": k, "v": v, "cu_seqlens_q": None})
    mask = torch.ones(5, 9, dtype=torch.bool).tril(4)
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    torch.testing.assert_close(output, theirs.transpose(0, 1))
    scores = q @ k.repeat_interleave(2, 0).mT / 8**0.5
    torch.testing.assert_close(lse, (scores.exp() * mask).sum(-1).log().T)


@CAUSAL
@SIZES
def test_ragged_batch(target, size, causal):
    lengths = target.pick([1, 330, 0, 65], cuda=[1, 3300, 0, 65, 128, 1025, 191])
    heads = target.pick((2, 1), cuda=(16, 4))
    target.verify(target.problem(lengths, heads=heads, size=size, padding=3) | {"causal": causal})


def test_fp16(target):
    for size in target.pick([64, 128, 256], model=[128]):  # each is a build of the model
        target.verify(target.problem([200, 9], size=size, dtype=torch.float16))


@CAUSAL
@SIZES
def test_unequal_counts_of_queries_and_keys(target, size, causal):
    lengths, keys = [3, 140, 5, 0, 70], [700, 20, 0, 9, 161]
    target.verify(target.problem(lengths, keys, heads=(1, 1), size=size) | {"causal": causal})


@SIZES
def test_lengths_around_the_tiles(target, size):
    lengths = target.pick([31, 33, 47, 63, 64, 80, 81, 127, 128, 129, 192, 193], cuda=range(1, 260))
    target.verify(target.problem(list(lengths), heads=(1, 1), size=size))


@SIZES
def test_a_diagonal_around_the_end_of_a_block(target, size):
    edge = 256 if target.generic else {64: 256, 128: 384, 256: 160}[size]
    # The first query of the last band sees all but 7 keys, and that of the first band all but 39.
    keys = [edge + hidden + step for hidden in (7, 39) for step in (-1, 0, 1)]
    # With flat weights, one key too many shows in the log-sum-exp.
    target.verify(target.problem([40] * 6, keys, heads=(1, 1), size=size) | {"scale": 0.01})


@pytest.mark.parametrize("heads", [(3, 1), (5, 5), (6, 3), (8, 1)], ids=str)
def test_head_groups(target, heads):
    target.verify(target.problem([170, 3], heads=heads, size=target.pick(128, model=64)))


@pytest.mark.parametrize("size", [8, 40, 72, 96, 136, 248])
def test_head_sizes_between_the_tiles(target, size):
    target.verify(target.problem([90, 2], size=size))


@pytest.mark.parametrize("size", [(192, 128), (136, 72), (64, 8), (40, 128), (72, 256)], ids=str)
def test_values_of_another_head_size(target, size):
    lengths = target.pick([140, 2], cuda=[1400, 2, 129])
    target.verify(target.problem(lengths, size=size, padding=2))


@on("cpu", "model", "cuda")
@CAUSAL
def test_fp32(target, causal):
    problem = target.problem([80, 80], heads=(8, 2), size=32, dtype=torch.float32)
    output, _ = target.verify(problem | {"causal": causal})
    wanted, _ = expected(problem | {"causal": causal})
    torch.testing.assert_close(output.double(), wanted, rtol=0, atol=1e-5)


@on("cpu", "model", "cuda")
@settings(max_examples=12)
@given(data=st.data())
def test_fp32_at_jittered_sizes(target, data):
    target.seed(0)
    pairs = data.draw(st.lists(st.tuples(*[st.integers(0, 100)] * 2), min_size=1, max_size=3))
    kv_heads, group = data.draw(st.tuples(st.integers(1, 2), st.integers(1, 4)))
    size = data.draw(st.sampled_from([8, 24, 32, 40, 72, 256, *target.pick([], cpu=[1, 31, 33])]))
    problem = target.problem(
        *zip(*pairs, strict=True), (kv_heads * group, kv_heads), size, torch.float32
    )
    target.verify(problem | {"causal": data.draw(st.booleans())})


@settings(max_examples=10)
@given(data=st.data())
def test_any_offsets_count_as_their_running_maximum(target, data):
    target.seed(0)
    count = data.draw(st.integers(1, 5))
    offset = st.integers(-5, 160) | st.sampled_from([-(2**40), 2**31, 2**40])
    problem = target.problem([100], [150], heads=(1, 1))
    for name in ("cu_seqlens_q", "cu_seqlens_k"):
        offsets = data.draw(st.lists(offset, min_size=count, max_size=count))
        problem[name] = target.tensor(offsets, torch.int64)
    target.verify(problem)


def test_more_sequences_than_a_warp_scans_at_once(target):
    lengths = [(7 * i) % 5 for i in range(target.pick(75, cuda=2050))]
    keys = [2 ** (i % 7) + i % 3 - 1 for i in range(len(lengths))]
    target.verify(target.problem(lengths, keys, heads=(1, 1), size=64))


@pytest.mark.parametrize(("lengths", "keys"), [([], None), ([0], None), ([0], [4]), ([70], [0])])
@pytest.mark.parametrize("padding", [0, 2])
def test_nothing_to_attend_to(target, lengths, keys, padding):
    output, lse = target.verify(target.problem(lengths, keys, padding=padding))
    assert not output.any() and lse.isneginf().all()


def test_no_offsets_mean_one_sequence(target):
    target.verify(target.problem([20], [90]) | {"cu_seqlens_q": None, "cu_seqlens_k": None})


def test_a_row_with_no_key_is_zeros_beside_nan_values(target):
    problem = target.problem([10], [4])
    problem["v"][:] = torch.nan
    output, _ = target.call(problem)
    assert not output[:6].any() and output[6:].isnan().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("slope", [-0.25, 0.02, 0.06, 0.25])
def test_scores_that_keep_rising_or_falling(target, dtype, slope):
    problem = target.problem([8], [target.pick(1500, model=700)], dtype=dtype)
    problem["q"][..., 0] = 128**0.5
    problem["k"][:, 0, 0] = slope * torch.arange(len(problem["k"]), device=target.device)
    target.verify(problem)


def test_a_late_key_that_outweighs_the_rest_is_not_rounded(target):
    problem = target.problem([16], [400]) | {"causal": False}
    problem["q"] *= 0.01
    problem["q"][..., 0] = 128**0.5
    problem["k"][:, 0, 0] = -20
    problem["k"][[0, 399], 0, 0] = target.tensor([0, 2.5], torch.bfloat16)
    problem["v"][:399] = 0
    output, _ = target.call(problem)
    wanted, _ = expected(problem)
    assert (output != wanted.bfloat16()).float().mean() < 0.002


@pytest.mark.parametrize("scale", [0.0, 1e-50, 0.3, -0.1])
def test_scales(target, scale):
    target.verify(target.problem([70]) | {"scale": scale})


def test_a_sequence_has_the_same_bits_in_any_batch(target):
    problem = target.problem([30, 150, 300], heads=(3, 1))
    together = target.call(problem)
    alone = {name: problem[name][30:180] for name in "qkv"} | {"cu_seqlens_q": None}
    for part, whole in zip(target.call(alone), together, strict=True):
        assert torch.equal(part, whole[30:180])


@on("model", "model-generic")
@SIZES
def test_every_schedule_gives_the_same_bits(target, size):
    import host_model

    problem = target.problem([1, 70, *[2] * 9], [9, 660, *[1] * 9], heads=(1, 1), size=size)
    wanted = target.verify(problem)[0].clone()
    for seed in range(8):
        with host_model.installed(sm_count=1 + seed % 2, seed=seed):
            assert torch.equal(target.call(problem | {"output": None})[0], wanted)


@on(*ON_THE_GPU)
@SIZES
def test_long_sequences_in_several_sections(target, size):
    target.verify(target.problem([300, 4000], [33000, 4000], heads=(10, 5), size=size))
