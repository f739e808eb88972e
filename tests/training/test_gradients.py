"""The values of the backward pass, against float64 autograd of the reference."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import calls, oracle
from harness.gradients import (
    HOPPER_ROUTES,
    PORTABLE_ROUTES,
    WINDOW_MODELS,
    assert_same_bits,
    differentiate,
    every_rule,
    per_token,
    posed,
    random_grads,
    verify,
)
from harness.targets import on, unit

_QUICK = (*every_rule("cpu", *PORTABLE_ROUTES), *HOPPER_ROUTES)
QUICK, EVERYWHERE = on(*_QUICK), on(*_QUICK, "model-either", *WINDOW_MODELS[:2])
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
RAW = pytest.mark.parametrize("raw", [False, True], ids=["plain", "fused"])


@on(*_QUICK, "model-either")
@RAW
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("heads", [(5, 5), (2, 6), (6, 2)], ids=str)
def test_each_dtype_and_kind_of_group(target, heads, dtype, raw):
    if target.backend != "cpu" and dtype == torch.float32:
        pytest.skip("tensor cores take 16 bits")
    heads = target.pick(heads, model=[(count + 1) // 3 for count in heads])
    verify(target, posed(target, [300, 1, 0, 63], heads, dtype, padding=3, raw=raw))


@on(*WINDOW_MODELS)
@pytest.mark.parametrize(
    ("heads", "raw"), [((3, 3), False), ((2, 4), True), ((4, 2), True)], ids=str
)
def test_each_kind_of_group_on_the_model(target, heads, raw):
    verify(target, posed(target, [150, 1, 0, 63], heads, padding=3, raw=raw))


@on(*every_rule("cpu"))
@pytest.mark.parametrize("sizes", [(1, 1), (7, 65), (96, 192), (128, 128), (255, 17), (256, 256)])
def test_any_head_size(target, sizes):
    verify(target, posed(target, [140, 5], (1, 2), sizes=sizes))


@on(*every_rule("cuda-portable"), "cuda", "cpu", "cpu-kda")
def test_every_length_between_two_neighbours(target):
    lengths = [length for first in range(1, 130) for length in (first, 1, 64)]
    verify(target, posed(target, lengths, (1, 1), sizes=(8, 8)))


@EVERYWHERE
@RAW
def test_empty_sequences_no_tokens_and_padding(target, raw):
    for lengths, padding in [([0, 65, 0], 0), ([0, 0], 3), ([0], 0), ([], 3), ([], 0)]:
        verify(target, posed(target, lengths, padding=padding, raw=raw))


@EVERYWHERE
def test_offsets_count_as_their_clamped_running_maximum(target):
    problem = posed(target, [8, 8, 8], raw=True)
    for offsets in ([-5, 20, 3, 10**6], [4, 9, 9, 20], [24, 2**32 + 5, -(2**63), 2**63 - 1]):
        verify(target, problem | {"cu_seqlens": target.tensor(offsets, torch.int64)})


@EVERYWHERE
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_stays_in_its_sequence(target, value):
    problem = posed(target, [39, 20], padding=4, raw=True)
    grads = random_grads(target, problem)
    clean = differentiate(problem, grads)
    for first in (59, 39):
        for tensor in (*(problem[name] for name in per_token(problem)), grads[0]):
            tensor[first:] = value
        found = differentiate(problem, grads)
        if first == 59:
            assert_same_bits(found, clean)
    for name in per_token(problem):
        assert torch.equal(found[name][:39], clean[name][:39]) and not found[name][59:].any()
    assert torch.equal(found["initial_state"][0], clean["initial_state"][0])
    assert not found["v"][39:59].isfinite().any()


@QUICK
def test_no_hint_changes_a_bit(target):
    problem = posed(target, [8192, 1, 1, 1], (1, 2), sizes=(16, 16))
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    hints = [{"max_seqlen": hint} for hint in (1, 2049, 10**9)]
    for hint in (*hints, {"cu_seqlens_cpu": problem["cu_seqlens"].cpu()}):
        assert_same_bits(differentiate(problem | hint, grads), expected)


@on(*(name for name in _QUICK if name != "cpu-gdn2"))  # Its float64 reference takes seconds.
@pytest.mark.parametrize(("beta", "spread"), [(0.9, 0), (0.9997, 0), (0.9, 0.05)])
def test_one_key_repeated(target, beta, spread):
    """A spread of 0.05 gives keys at cosine 0.9975."""
    problem = posed(target, [16384], (1, 1), sizes=(16, 16))
    problem["k"] = unit(problem["k"][:1] + spread * problem["k"])
    problem["g"].fill_(target.rule == "gdn"), problem["beta"].fill_(beta)
    # With one key, dv is a difference of neighbouring sums of many terms, each rounded to bf16.
    verify(target, problem, times=target.pick(1 if spread else 4, cpu=1))


@EVERYWHERE
def test_rows_of_zeros_under_the_norm(target):
    problem = posed(target, [70], raw=True)
    problem["q"][3] = problem["k"][5] = 0
    verify(target, problem)


@on(*_QUICK, "model-either")
def test_large_values_under_the_norm(target):
    problem = posed(target, [70], dtype=torch.float16, raw=True)
    verify(target, problem | {name: 100 * problem[name] for name in ("q", "k", "v")})


@EVERYWHERE
@RAW
def test_a_state_carries_the_gradient_from_call_to_call(target, raw):
    def in_two_calls(**given):
        first, state = target.call(given | oracle.tokens(given, 0, 100))
        second, state = target.call(
            given | oracle.tokens(given, 100, 129) | {"initial_state": state}
        )
        return torch.cat([first, second]), state

    verify(target, posed(target, [129], raw=raw) | {"cu_seqlens": None}, function=in_two_calls)


@EVERYWHERE
@pytest.mark.parametrize("dtype", [*DTYPES[1:], torch.float8_e5m2], ids=str)
def test_a_narrow_state_gets_a_gradient_in_its_dtype(target, dtype):
    problem = posed(target, [20, 0])
    verify(target, problem | {"initial_state": problem["initial_state"].to(dtype)})


@QUICK
def test_any_layout_gives_the_same_bits(target):
    problem = posed(target, [70, 3], (2, 2), sizes=(24, 24), raw=True)
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    fused = torch.cat([problem[name] for name in "qkv"], dim=1).split(2, dim=1)
    for change in (
        dict(zip("qkv", fused, strict=True)),
        {name: torch.cat([problem[name][:1], problem[name]])[1:] for name in ("g", "beta")},
        {"v": problem["v"].permute(1, 2, 0).contiguous().permute(2, 0, 1)},
        {"initial_state": problem["initial_state"].mT.contiguous().mT},
        calls.needing_copies(problem),
    ):
        assert_same_bits(differentiate(problem | change, grads), expected)
    for change in (calls.spaced, lambda x: torch._neg_view(-x)):
        assert_same_bits(differentiate(problem, list(map(change, grads))), expected)
    verify(target, problem, [grad.new_ones(()).expand_as(grad) for grad in grads])


@on(*every_rule("cpu"))
def test_inputs_that_lie_beyond_32_bit_offsets(target):
    problem = posed(target, [3], (1, 1), torch.bfloat16)
    far = torch.empty(2**31 + 64, dtype=torch.bfloat16)  # Only three of its pages are touched.
    for name, start in ("k", 0), ("v", 24):
        view = far.as_strided(problem[name].shape, (2**30, 1, 1), start)
        problem[name] = view.copy_(problem[name])
    verify(target, problem)


@on("cpu")
def test_seventy_thousand_sequences(target):
    verify(target, posed(target, [1, 0, 2, 1] * 17500, (1, 1), sizes=(2, 2), raw=False))


@QUICK
def test_a_sequence_has_the_same_bits_in_any_batch(target):
    problem = posed(target, [5] * 30 + [140] + [9] * 31, raw=True) | {"batch_invariant": True}
    grads = random_grads(target, problem)
    among = differentiate(problem, grads)
    own = {"initial_state": problem["initial_state"][30:31], "cu_seqlens": None}
    own |= oracle.tokens(problem, 150, 290)
    alone = differentiate(problem | own, [grads[0][150:290], grads[1][30:31]])
    assert_same_bits(oracle.tokens(alone, 0, 140), oracle.tokens(among, 150, 290))
    assert torch.equal(alone["initial_state"][0], among["initial_state"][30])


@QUICK
def test_calls_in_several_threads_equal_a_serial_one(target):
    problem = posed(target, [512] + [6] * 48, raw=True)
    grads = random_grads(target, problem)
    expected = differentiate(problem, grads)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: differentiate(problem, grads), range(9)):
            assert_same_bits(found, expected)


@on(*_QUICK, "model-either")
def test_any_call(target):
    @settings(
        max_examples=target.pick(15, cpu=60)
        // (1 if target.rule == "gdn" and not target.old else 2)
    )
    @given(data=st.data())
    def check(data):
        verify(target, drawn_problem(target, data.draw))

    check()


def drawn_problem(target, draw):
    target.seed(draw(st.integers(0, 2**31)))
    lengths = draw(st.lists(st.integers(0, 40) | st.integers(120, 270), min_size=1, max_size=3))
    keys, group = draw(st.integers(1, 2)), draw(st.integers(1, 3))
    heads = draw(st.permutations([keys, keys * group]))
    sizes = draw(st.tuples(*[st.integers(4, 70)] * 2))
    dtype = draw(st.sampled_from(target.pick(DTYPES[1:], cpu=DTYPES)))
    gates = draw(st.sampled_from(["none", "linear", "log", "raw"]))
    problem = posed(target, lengths, heads, dtype, draw(st.integers(0, 2)), sizes, gates == "raw")
    if gates == "log" and target.rule == "gdn":
        problem |= {"g": problem["g"].log(), "gate_domain": "log"}
    changes = [
        {"beta": None, "beta_is_logit": False},
        {"initial_state": None},
        {"has_initial_state": target.uniform(len(lengths)) < 0.5},
        {"output_final_state": False},
        {"use_qk_l2norm_in_kernel": True},
        {"scale": -0.7},
    ]
    changes += [{"lower_bound": -5.0}] * (target.rule != "gdn" and gates == "raw")
    changes += [{"w": None}] * (target.rule == "gdn2")
    for change in changes:
        problem |= change if draw(st.booleans()) else {}
    return problem | ({"g": None} if gates == "none" else {})
