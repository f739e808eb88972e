"""What only a GPU can show of a backward pass: a full card, graphs and large sizes."""

import pytest
import torch

from harness import oracle
from harness.gradients import (
    HOPPER_ROUTES,
    PORTABLE_ROUTES,
    assert_same_bits,
    differentiate,
    every_rule,
    per_token,
    posed,
    random_grads,
    verify,
)
from harness.targets import on, repeats

EVERY_PASS = ("cuda", *every_rule("cuda-portable"))


@on(*EVERY_PASS)
@pytest.mark.parametrize(
    ("lengths", "heads"),
    [([512] + [6] * 48, (16, 32)), ([1238, 1199, 1240, 1216, 1187, 1203, 519], (16, 48))],
    ids=["short", "even"],
)
def test_a_full_card_gives_the_same_bits_again_and_again(target, lengths, heads):
    problem = posed(target, lengths, heads, raw=True)
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)
    for _ in repeats(40):
        assert_same_bits(differentiate(problem, grads), expected)


@on(*HOPPER_ROUTES, *every_rule(*PORTABLE_ROUTES))
def test_a_graph_replays_with_other_lengths_and_no_sync(target):
    problem = posed(target, [2000, 700, 300], padding=5, raw=True)
    grads = random_grads(target, problem)
    differentiate(problem, grads)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = differentiate(problem, grads)
    for lengths in ([2000, 700, 300], [1, 3004, 0], [64, 128, 129]):
        problem["cu_seqlens"].copy_(target.offsets(lengths))
        graph.replay()
        assert_same_bits(found, verify(target, problem, grads))


@pytest.mark.heavy
@on(*EVERY_PASS)
def test_more_sequences_than_a_grid_dimension_holds(target):
    lengths, copies = [1, 0, 1, 9, 1], 14_000  # No power of two is a multiple of five.
    problem = posed(target, lengths, (1, 1)) | {"output_final_state": False, "initial_state": None}
    grads = random_grads(target, problem)
    expected = verify(target, problem, grads)

    def repeated(tensors):
        return {name: torch.cat([tensors[name]] * copies) for name in per_token(problem)}

    problem |= repeated(problem) | {"cu_seqlens": target.offsets(lengths * copies)}
    found = differentiate(problem, [torch.cat(grads * copies)])
    assert_same_bits(found, repeated(expected))


@pytest.mark.heavy
@on("cuda", "cuda-portable", "cuda-portable-kda")
def test_tokens_past_32_bit_offsets(target):
    """The last sequence has the bits that it has alone, and so has the long one's last head."""
    sizes = (128 if target.rule == "gdn" else 64, 128)  # Or the gates would not fit in 80 GB.
    problem = posed(target, [650_000, 5360], (16, 32), gpu=sizes) | {"batch_invariant": True}
    grads = random_grads(target, problem)
    assert grads[0].numel() > 2**31
    found = differentiate(problem, grads)
    assert all(bool(grad.isfinite().all()) for grad in found.values())

    own = oracle.tokens(problem, 650_000, 655_360) | {"cu_seqlens": None}
    own["initial_state"] = problem["initial_state"][1:]
    alone = verify(target, problem | own, [grads[0][650_000:], grads[1][1:]])
    assert all(torch.equal(alone[name], found[name][650_000:]) for name in per_token(problem))

    def last(tensor):
        return tensor[:, 15 * tensor.shape[1] // 16 :]

    few = {name: last(problem[name]) for name in found}
    alone = differentiate(problem | few, list(map(last, grads)))
    assert all(torch.equal(alone[name], last(found[name])) for name in found)
