"""What only a GPU can show: a full card, graph replay, and the error beside FLA's."""

import math

import pytest
import torch

from flashinfer_like.cli.bench import kda as benchmark
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.reference import relative_error
from harness import oracle
from harness.kda import GPU, RULES, function_for, solve
from harness.targets import on, repeats, unit


@on(GPU)
@RULES
@pytest.mark.parametrize("key_dim", [64, 128])
def test_a_full_card(target, rule, key_dim):
    lengths = [500, 449, 3, 0, 640, 17, 400, 130]
    problem = target.problem(rule, lengths, (32, 32), sizes=(key_dim, 128)) | {"max_seqlen": 640}
    expected = target.verify(problem | {"output_state": None})
    for _ in repeats(20):
        oracle.assert_same_bits(target.results(problem), expected)


@on(GPU)
def test_a_graph_follows_rewritten_offsets(target):
    problem = target.problem(lengths=[400] * 5, heads=(32, 32)) | {"max_seqlen": 400}
    function, graph = function_for(problem), torch.cuda.CUDAGraph()
    function(**problem)
    with torch.cuda.graph(graph):
        results = function(**problem)
    for lengths in ([400] * 5, [1, 1500, 0, 77, 300]):
        problem["cu_seqlens"].copy_(target.offsets(lengths))
        target.verify(problem, lambda: graph.replay() or results)


@pytest.mark.heavy
@pytest.mark.timeout(1200)  # FLA tunes its kernels for minutes.
@on(GPU)
@RULES
@pytest.mark.parametrize(
    "case", ["mixed", "none", "faster", "strong", "wide", "repeated", "l2norm"]
)
def test_the_error_is_at_most_flas_on_every_route(target, rule, case):
    pytest.importorskip(f"fla.ops.{rule}")
    # At the benchmark's head count FLA can reuse the kernels that it has tuned there.
    gates = {"none": "none", "repeated": "none", "strong": "strong"}.get(case, "mixed")
    problem = benchmark.arguments(rule, Shape(32, 32, (2001, 95)), target.device, gates)
    g, k = problem["g"], problem["k"]
    if case == "faster":
        g *= 10
    elif case == "wide":
        g[..., 1::8], g[..., 2::8], g[..., 3::8], g[::7, :, 4::8] = 0, -4, -math.inf, -math.inf
    elif case == "repeated":
        k.copy_(unit(target.normal(1, *k.shape[1:]) + 0.02 * target.normal(*k.shape)))
    elif case == "l2norm":
        problem |= {"q": 3 * problem["q"], "k": 3 * k, "use_qk_l2norm_in_kernel": True}
    exact = solve(problem)

    def errors(results):
        return [relative_error(*pair) for pair in zip(results, exact, strict=True)]

    # FLA subtracts sums of logarithms, so it gets a finite gate that closes as well.
    theirs = errors(benchmark.bind_fla(rule, problem | {"g": g.clamp(min=-30)})())
    for route in ({}, {"use_cp": True}, {"use_cp": True, "_cp_chunk_len": 256}):
        ours = errors(target.call(problem | route))
        print(rule, case, route, *(f"{a / b:.2f}x" for a, b in zip(ours, theirs, strict=True)))
        assert ours[0] <= theirs[0] and ours[1] <= theirs[1]
