"""States saved from inside sequences."""

import pytest
import torch

from harness import oracle
from harness.gdn import PORTABLE_EXACT
from harness.targets import on


def checkpointed(target, lengths, every, prefixes=None, dtype=torch.float32, heads=None):
    """A problem with packed checkpoints, and one spare row that must stay as it is."""
    problem = target.problem(lengths, heads or target.pick((1, 1), cuda=(2, 4)))
    pairs = zip(prefixes or [0] * len(lengths), lengths, strict=True)
    counts = [(prefix + length) // every - prefix // every for prefix, length in pairs]
    shape = problem["output_state"].shape[1:]
    return problem | {
        "checkpoint_every_n_tokens": every,
        "state_checkpoints": target.blank(sum(counts) + 1, *shape, dtype=dtype),
        "checkpoint_cu_starts": target.offsets(counts),
        "prefix_lens": prefixes and target.tensor(prefixes),
    }


@pytest.mark.parametrize("every", [64, 192])
def test_packed_checkpoints(target, every):
    target.verify(checkpointed(target, [target.pick(200, cuda=1100), 0, 63, 192], every))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_narrow_checkpoints_do_not_round_the_running_state(target, dtype):
    target.verify(checkpointed(target, [130], 64, dtype=dtype))


def test_checkpoints_without_any_other_state(target):
    stateless = {"initial_state": None, "output_state": None, "output_final_state": False}
    target.verify(checkpointed(target, [130, 64], 64) | stateless)


def test_transposed_checkpoints(target):
    problem = checkpointed(target, [130], 64, heads=(1, 2))
    target.verify(problem | {"state_checkpoints": problem["state_checkpoints"].mT})


@pytest.mark.parametrize("every", [64, 128])
def test_prefix_lengths_put_checkpoints_at_absolute_positions(target, every):
    lengths = [target.pick(200, cuda=900), 1, 28, 66, 0, 5]
    target.verify(checkpointed(target, lengths, every, [37, 127, 100, 64, 128, 1]))


def test_the_tokens_before_an_unaligned_prefix_are_not_read(target):
    problem = checkpointed(target, [20, 100], 64, [0, 50])
    clean_output, clean_state = target.verify(problem)
    for name in oracle.PER_TOKEN:
        problem[name][:20] = torch.nan
    output, state = target.results(problem)
    oracle.assert_same_bits((output[20:], state[1]), (clean_output[20:], clean_state[1]))


def test_huge_and_negative_prefix_lengths(target):
    problem = checkpointed(target, [130, 70], 192, [(2**40 + 30) % 192, 0])
    target.verify(problem | {"prefix_lens": target.tensor([2**40 + 30, -130], torch.int64)})


def test_one_checkpoint_per_sequence_into_the_state_pool(target):
    """A page table names a slot for the wanted checkpoint, and -1 for the rest."""
    problem = target.problem([260, 70, 130], heads=target.pick((1, 1), cuda=(4, 8)))
    pool = target.pool(problem, 7)
    table = target.tensor([[-1, -1, 5, -1], [-1, -1, -1, -1], [1, -1, 3, 3]])
    paged = {
        "initial_state": pool,
        "output_state": pool,
        "state_checkpoints": pool,
        "state_indices": target.tensor([0, 2, 6]),
        "checkpoint_every_n_tokens": 64,
        "checkpoint_state_indices": table.flatten(),
        "checkpoint_cu_starts": target.tensor([0, 4, 8]),
    }
    target.verify(problem | paged)


@pytest.mark.parametrize("table", [None, [2, 7, -9, 2**32]], ids=["packed", "indexed"])
def test_checkpoints_outside_their_table_or_buffer_are_dropped(target, table):
    problem = checkpointed(target, [128, 128, 64], 64)
    problem["state_checkpoints"] = problem["state_checkpoints"][:4]
    problem["checkpoint_cu_starts"] = target.tensor([-1, 3, 2**63 - 1, 0], torch.int64)
    problem["checkpoint_state_indices"] = table and target.tensor(table, torch.int64)
    target.verify(problem)


@on("cpu", "model-plain", "model-cut", "cuda-plain", "cuda-cut", *PORTABLE_EXACT)
@pytest.mark.parametrize("prefix", [0, 37])
def test_a_checkpoint_has_the_bits_of_a_call_on_its_prefix(target, prefix):
    length = target.pick(200, cuda=700)
    problem = checkpointed(
        target, [70, length], 64, [0, prefix], heads=target.pick((1, 1), cuda=(16, 48))
    )
    target.call(problem)
    for row, end in enumerate(range(64 - prefix, length + 1, 64), 1):
        alone = oracle.tokens(problem, 70, 70 + end)
        alone |= {"initial_state": problem["initial_state"][1:], "output_final_state": True}
        if prefix:  # which moves the edges of the chunks
            alone |= {
                "checkpoint_every_n_tokens": 64,
                "state_checkpoints": problem["state_checkpoints"][:0],
                "checkpoint_cu_starts": target.tensor([0, 0]),
                "prefix_lens": target.tensor([prefix]),
            }
        oracle.assert_same_bits(target.call(alone)[1], problem["state_checkpoints"][row : row + 1])
