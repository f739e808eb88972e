"""Ragged batches: tails, empty sequences, padding, hints and offsets that make no sense."""

import pytest
import torch

from harness import oracle
from harness.gdn import GPU_ROUTES
from harness.targets import DTYPES, on


def test_one_chunk(target):
    target.verify(target.problem([64], heads=(1, 1)))


@DTYPES
def test_ragged_batch(target, dtype):
    target.verify(target.problem(dtype=dtype))


def test_every_tail_length(target):
    for length in range(1, 130):
        target.verify(target.problem([length, 1, 64], heads=(1, 1)))


def test_only_q_k_and_v(target):
    problem = target.problem([150], heads=(1, 1))
    target.verify({name: problem[name] for name in "qkv"})


@pytest.mark.parametrize("lengths", [[0, 65, 0], [0, 0], [0], []], ids=str)
@pytest.mark.parametrize("padding", [0, 70])
def test_empty_sequences_and_batches(target, lengths, padding):
    problem = target.problem(lengths, heads=(1, 1), padding=padding)
    target.verify(problem)
    _, state = target.verify(problem | {"output": None, "output_state": None})
    empty = [sequence for sequence, length in enumerate(lengths) if not length]
    assert torch.equal(state[empty], problem["initial_state"][empty])


def test_empty_sequence_with_no_initial_state_ends_at_zero(target):
    problem = target.problem([0, 3, 0]) | {"output_state": None}
    target.verify(problem | {"initial_state": None})
    target.verify(problem | {"has_initial_state": target.tensor([0, 1, 1], torch.bool)})


def test_no_tokens_and_no_offsets(target):
    target.verify(target.problem([0]) | {"cu_seqlens": None, "output_state": None})


def test_rows_outside_the_offsets_are_zeros(target):
    problem = target.problem([70, 30], heads=(1, 1), padding=target.pick(200, cuda=20_000))
    target.verify(problem | {"cu_seqlens_cpu": [0, 70, 100]})
    target.verify(problem | {"cu_seqlens": target.tensor([67, 70, 135])})


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("fused", [False, True], ids=["plain", "fused"])
def test_a_poisoned_neighbour_or_padding_changes_nothing(target, value, fused):
    problem = target.problem([39, 30, 7], heads=(1, 1), padding=60)
    if fused:
        problem |= target.raw_gates(problem)
    clean_output, clean_state = target.verify(problem)
    for name in oracle.PER_TOKEN:
        problem[name][39:69] = problem[name][76:] = value
    problem["initial_state"][1] = value
    output, state = target.results(problem)
    oracle.assert_same_bits(
        (output[:39], output[69:], state[::2]),
        (clean_output[:39], clean_output[69:], clean_state[::2]),
    )


@pytest.mark.parametrize("hint", [None, 0, 1, 2049, 10**9])
def test_a_wrong_hint_is_still_a_right_answer(target, hint):
    problem = target.problem(
        [target.pick(8192, model=2500), 1, 1, 1], target.pick((1, 1), cuda=(2, 4))
    )
    target.verify(problem | {"max_seqlen": hint})


def test_stale_host_offsets_are_only_a_hint(target):
    target.verify(target.problem([200, 1, 1], heads=(1, 1)) | {"cu_seqlens_cpu": (0, 1, 2, 3)})


@pytest.mark.parametrize(
    "offsets",
    [
        [0, 150, 20, 170],
        [-5, 30, 10**6, 40],
        [180, 100, 50, 0],
        [0, 2**32 + 5, -(2**63), 2**63 - 1],
    ],
    ids=["falling", "outside", "reversed", "past_32_bits"],
)
def test_offsets_count_as_their_clamped_running_maximum(target, offsets):
    problem = target.problem([60, 60, 60], heads=(1, 1))
    target.verify(problem | {"cu_seqlens": target.tensor(offsets, torch.int64)})


def test_a_long_sequence_among_short_ones(target):
    lengths = target.pick([37] * 2 + [520] + [37] * 3, cuda=[37] * 5 + [7000] + [37] * 27)
    target.verify(target.problem(lengths, heads=target.pick((1, 2), cuda=(4, 8))))


def test_more_jobs_than_processors(target):
    lengths = target.pick([500, 449, 640, 577, 260], cuda=[1238, 1199, 1240, 1216, 1187, 1203, 519])
    target.verify(target.problem(lengths, heads=target.pick((1, 3), cuda=(16, 48))))


def test_thousands_of_sequences(target):
    """The CPU and the model get mostly empty ones: they must still be searched."""
    stride = target.pick(41, model=293, cuda=1)
    lengths = [0 if index % stride else 1 + index % 5 for index in range(2050)]
    problem = target.problem(lengths, heads=(1, 1), sizes=target.pick((128, 128), cpu=(16, 16)))
    if target.backend == "model":
        problem |= {"initial_state": None, "output_state": None, "output_final_state": False}
    target.verify(problem)


@pytest.mark.heavy
@on(*GPU_ROUTES)
def test_more_sequences_than_a_grid_dimension_holds(target):
    lengths = [1 + index % 3 for index in range(70_000)]
    target.verify(target.problem(lengths, heads=(1, 1)) | {"output_state": None})


@pytest.mark.heavy
@on("cuda-plain", "cuda-cp", "cuda-portable-cp")
def test_tokens_past_32_bit_offsets(target):
    problem = target.problem([500_000, 24_352], heads=(32, 32))
    output, state = target.call(problem)
    assert output.numel() > 2**31
    assert bool(output.isfinite().all()) and bool(state.isfinite().all())
    ends = slice(None, None, 31)  # the first head and the last
    expected_output, expected_state = oracle.solve(
        problem | {name: problem[name][:, ends] for name in (*oracle.PER_TOKEN, "initial_state")}
    )
    tolerance = target.tolerance(output.dtype)
    oracle.assert_output_close(output[:, ends], expected_output, [0, 500_000, 524_352], tolerance)
    oracle.assert_states_close(state[:, ends], expected_state, tolerance)
