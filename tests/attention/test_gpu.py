"""What only a GPU shows: streams, large offsets, and the error beside torch's kernels."""

import pytest
import torch

from benchmark import attention as benchmark
from benchmark.shapes import Shape
from flashinfer_like import varlen_attention
from harness.attention import ON_THE_GPU, expected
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
