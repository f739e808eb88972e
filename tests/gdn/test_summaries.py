"""What crosses a cut, on the inputs where M, N and the fix-up's 16-bit operands are weakest."""

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.reference import relative_error
from harness import oracle
from harness.targets import DTYPES, on, repeats, unit

CUT = on("model-cut", "cuda-cut", "cuda-portable-cut")


def remembering(target, tokens, dtype=torch.bfloat16):
    """One head with no decay. A last segment of one token hides nothing of the cuts' errors."""
    problem = target.problem([tokens + 1], heads=(1, 1), dtype=dtype)
    return problem | {"g": problem["g"].fill_(1), "initial_state": None, "_cp_chunk_len": 128}


@CUT
@pytest.mark.parametrize("fused", [False, True], ids=["unit", "l2norm"])
def test_similar_keys_cost_no_more_accuracy_than_without_cuts(target, fused):
    problem = remembering(target, 512) | {"use_qk_l2norm_in_kernel": fused}
    k = unit(target.normal(128) + 0.1 * target.normal(*problem["k"].shape))
    problem["k"] = (k * (1 + 2 * fused * target.uniform(len(k), 1, 1))).bfloat16()
    expected = oracle.solve(problem)[1]
    cut = target.results(problem)[1]
    plain = target.results(problem | {"use_cp": False, "_cp_chunk_len": None})[1]
    assert relative_error(cut, expected) < 1.5 * relative_error(plain, expected)


@CUT
def test_nearly_equal_keys_cost_little_accuracy_in_a_long_segment(target):
    """M stays near the identity, and its product with the keys near zero."""
    problem = remembering(target, 3 * 2048) | {"_cp_chunk_len": 2048}
    problem["k"] = unit(target.normal(128) + 0.02 * target.normal(*problem["k"].shape)).bfloat16()
    problem["beta"] *= 2
    across = torch.linalg.svd(problem["k"][:, 0].double(), full_matrices=False).Vh[1:].T
    expected = oracle.solve(problem)[1] @ across
    cut = target.results(problem)[1].double() @ across
    plain = target.results(problem | {"use_cp": False, "_cp_chunk_len": None})[1].double() @ across
    assert relative_error(cut, expected) < 1.15 * relative_error(plain, expected)


@CUT
def test_each_value_channel_keeps_its_own_scale(target):
    problem = remembering(target, 384) | {"initial_state": target.normal(1, 1, 128, 128)}
    powers = target.tensor([2.0 ** (37 * row % 161 - 80) for row in range(128)], torch.float32)
    output, state = target.verify(problem)
    scaled = {
        "v": problem["v"] * powers.bfloat16(),
        "initial_state": problem["initial_state"] * powers[:, None],
    }
    expected = output * powers.bfloat16(), state * powers[:, None]
    oracle.assert_same_bits(target.results(problem | scaled), expected)


@CUT
def test_a_huge_state_decays_through_the_cuts_to_the_size_of_the_values(target):
    problem = remembering(target, 384) | {"initial_state": 1e30 * target.normal(1, 1, 128, 128)}
    target.verify(problem | {"g": torch.full_like(problem["beta"], 1e-29 ** (1 / 384))})


@CUT
@DTYPES
def test_long_keys_with_steps_of_up_to_two(target, dtype):
    problem = remembering(target, 384, dtype) | {"initial_state": target.normal(1, 1, 128, 128)}
    target.verify(problem | {"k": 8 * problem["k"], "beta": problem["beta"] / 32})


@CUT
def test_fp16_keeps_the_small_steps_of_large_values(target):
    problem = remembering(target, 384, torch.float16)
    problem |= {"v": 256 * problem["v"], "beta": problem["beta"] / 2**14}
    tolerance = target.tolerance(torch.float16)
    oracle.assert_states_close(target.results(problem)[1], oracle.solve(problem)[1], tolerance)


@on("model-cut", "cuda-cut")
@pytest.mark.parametrize(
    ("split", "dtype"), [(False, torch.bfloat16), (True, torch.float16)], ids=["whole", "split"]
)
def test_handing_a_summary_over_changes_no_bit(target, split, dtype):
    problem = remembering(target, 4 * 384, dtype) | {"_cp_chunk_len": 384}
    problem |= target.raw_gates(problem)

    def pick(choices):
        return next(choice for choice in choices if choice.split_values == split)

    with runtime.steered(processors=5):
        expected = target.verify(problem)
    # Three teams share the first segment and three middle ones.
    with runtime.steered(processors=3 << split, pick=pick):
        assert target.prepare(problem).plan.launch_args.shortest_part > 0
        for _ in repeats(4):
            oracle.assert_same_bits(target.results(problem), expected)
