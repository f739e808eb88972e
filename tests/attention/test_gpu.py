"""What only a GPU shows: streams, large offsets, and the error beside torch's kernels."""

import pytest
import torch

from flashinfer_like import varlen_attention
from flashinfer_like.cli.bench import attention as benchmark
from flashinfer_like.cli.measuring.shapes import Shape
from harness import oracle
from harness.attention import EVERY_TILE, ON_THE_GPU, expected
from harness.attention_gradients import compare, differentiate, gradients, random_grads, verify
from harness.targets import on


@on(*ON_THE_GPU)
@pytest.mark.parametrize("size", [64, 128, 256])
def test_two_streams_repeat_the_same_bits(target, size):
    problem = target.problem([512, *[6] * 48, 1238, 129], heads=(12, 4), size=size)
    wanted, _ = target.verify(problem)
    streams = [torch.cuda.Stream() for _ in range(2)]
    differences = torch.zeros(2, dtype=torch.bool, device="cuda")
    torch.cuda.synchronize()
    for call in range(400):
        with torch.cuda.stream(streams[call % 2]):
            output = varlen_attention(**problem | {"output": None})
            differences[call % 2].logical_or_((output != wanted).any())
            output.fill_(torch.nan)  # The next call gets this memory.
    torch.cuda.synchronize()
    assert not differences.any()


@on(*ON_THE_GPU)
@pytest.mark.heavy
def test_70000_sequences_past_2_to_the_31_elements(target):
    sequences, length = 70_000, 8
    q, k, v = (target.normal(sequences * length, 32, 128, dtype=torch.bfloat16) for _ in range(3))
    output, _ = target.call(
        {"q": q, "k": k, "v": v, "cu_seqlens_q": target.offsets([length] * sequences)}
    )
    assert not output.isnan().any()
    for rows in (slice(80), slice(-80, None)):
        part = {"q": q[rows], "k": k[rows], "v": v[rows], "cu_seqlens_q": target.offsets([8] * 10)}
        target.compare(output[rows], expected(part)[0])


@on(*ON_THE_GPU)
@EVERY_TILE
@pytest.mark.parametrize("deterministic", [True, False])
def test_two_streams_repeat_the_backward_pass(target, size, deterministic):
    lengths = [512, *[6] * 48, 1238, 129] if deterministic else [1238, 1199, 519]
    problem = target.problem(lengths, heads=(12, 4), size=size) | {"deterministic": deterministic}
    grads = random_grads(target, problem)
    wanted = verify(target, problem, grads)
    streams = [torch.cuda.Stream() for _ in range(2)]
    for _ in range(10 if deterministic else 2):
        found = []
        torch.cuda.synchronize()
        for call in range(8):
            with torch.cuda.stream(streams[call % 2]):
                found.append(gradients(problem, grads))
        torch.cuda.synchronize()
        for result in found:
            if deterministic:
                oracle.assert_same_bits(result, wanted)
            else:
                compare(problem, grads, result)
            for tensor in result:
                tensor.fill_(torch.nan)  # A later call gets this memory.


@on(*ON_THE_GPU)
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_graph_replays_the_backward_pass_with_other_lengths(target, deterministic):
    problem = target.problem([2000, 700, 300], [2000, 700, 900], heads=(4, 1), padding=5)
    problem["deterministic"] = deterministic
    grads = random_grads(target, problem)
    gradients(problem, grads)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = gradients(problem, grads)
    for lengths, keys in ([1, 3004, 0], [600, 3005, 0]), ([64, 128, 129], [0, 3000, 100]):
        problem["cu_seqlens_q"].copy_(target.offsets(lengths))
        problem["cu_seqlens_k"].copy_(target.offsets(keys))
        graph.replay()
        compare(problem, grads, found)


@on(*ON_THE_GPU)
@pytest.mark.heavy
@pytest.mark.parametrize("deterministic", [True, False])
def test_gradients_of_70000_sequences_past_2_to_the_31_elements(target, deterministic):
    lengths, copies = [8, 0, 1, 23, 8], 14_000  # No power of two is a multiple of five.
    few = target.problem(lengths, heads=(32, 32)) | {"deterministic": deterministic}
    grads = random_grads(target, few)
    problem = few | {name: torch.cat([few[name]] * copies) for name in "qkv"}
    problem["cu_seqlens_q"] = target.offsets(lengths * copies)
    assert problem["q"].numel() > 2**31
    figures = target.figures.attention_backward
    tiles = tuple(x._replace(one_pass_keys=min(x.one_pass_keys, 1)) for x in figures.tiles)
    with target.tuned("attention_backward", tiles=tiles):
        found = differentiate(problem, [torch.cat([grad] * copies) for grad in grads])
    found = [x.unflatten(0, (copies, -1)) for x in found]
    compare(few, grads, [x[-1] for x in found])
    # One block holds all of a sequence's keys, so even the quick plan has one order to sum in.
    assert all(bool((x == x[-1]).all()) for x in found)


@on(*ON_THE_GPU)
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_training_step_takes_memory_in_proportion_to_the_tokens(target, deterministic):
    """One head's scores alone would take 2 GB."""
    problem = target.problem([32_768], heads=(4, 1)) | {"deterministic": deterministic}
    grads = random_grads(target, problem)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    gradients(problem, grads)
    # In units of q: the results take 2.5, dQ in fp32 takes 2, and each head's dK and dV take 4.
    assert torch.cuda.max_memory_allocated() - before <= 9 * problem["q"].nbytes


def fail(name, error):
    raise error


def worst_error_ratio(peer, size, dtype, causal, lengths):
    """Our error over the peer's, from flat rows to rows that one key dominates."""
    q, *rest = benchmark.Case(Shape(2, 8, lengths), size).inputs(torch.device("cuda"), dtype)
    ratios = []
    calls = benchmark.prepare(["ours", peer], (q, *rest), lengths, causal, fail)
    for _ in range(4):
        errors = benchmark.errors(calls, (q, *rest), causal, fail)
        ratios.append(errors["ours"] / errors[peer])
        q *= 2
    print(f"error over {peer}'s, with scores spread by 1, 2, 4 and 8: {ratios}")
    return torch.tensor(ratios).max()


@pytest.mark.cuda
@pytest.mark.parametrize("causal", [True, False], ids=["causal", "full"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("size", [64, 128, 256])
def test_error_is_within_a_tenth_of_cudnn_s(size, dtype, causal):
    assert worst_error_ratio("cudnn", size, dtype, causal, (4096, 4096)) <= 1.1


@pytest.mark.cuda
def test_error_is_within_a_tenth_of_flex_attention_s():
    assert worst_error_ratio("flex", 128, torch.bfloat16, True, (3001, 95, 1000)) <= 1.1


@pytest.mark.cuda
@pytest.mark.parametrize("causal", [True, False], ids=["causal", "full"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("size", [64, 128, 256])
def test_each_gradient_s_error_is_within_a_tenth_of_cudnn_s(size, dtype, causal):
    lengths = (2048, 2048)
    inputs = benchmark.Case(Shape(2, 8, lengths), size).inputs(torch.device("cuda"), dtype)
    for _ in range(2):  # flat rows, and then rows that a few keys dominate
        names = ["ours", "ours_quick", "cudnn"]
        errors = benchmark.gradient_errors(names, inputs, lengths, causal, fail)
        ours, quick, theirs = (torch.tensor(errors[name]) for name in names)
        assert (torch.maximum(ours, quick) <= 1.1 * theirs).all(), errors
        inputs[0].mul_(4)
