"""What only a GPU can show: a full card, graph replay, and the error beside FLA's."""

import pytest
import torch

from benchmark import kda as benchmark
from benchmark.shapes import Shape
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
@pytest.mark.parametrize("case", ["mixed", "none", "strong", "repeated", "l2norm"])
def test_the_error_is_within_a_tenth_of_flas(target, rule, case):
    pytest.importorskip(f"fla.ops.{rule}")
    # At the benchmark's head count FLA can reuse the kernels that it has tuned there.
    gates = "none" if case in ("none", "repeated") else "mixed"
    problem = benchmark.arguments(rule, Shape(32, 32, (2001, 95)), target.device, gates)
    k = problem["k"]
    if case == "strong":
        problem["g"] *= 10
    elif case == "repeated":
        k.copy_(unit(target.normal(1, *k.shape[1:]) + 0.02 * target.normal(*k.shape)))
    elif case == "l2norm":
        problem |= {"q": 3 * problem["q"], "k": 3 * k, "use_qk_l2norm_in_kernel": True}
    exact = solve(problem)
    ours, theirs = (
        [relative_error(*pair) for pair in zip(results, exact, strict=True)]
        for results in (target.call(problem), benchmark.bind_fla(rule, problem)())
    )
    print("output / state: ours {:.2e} / {:.2e}, FLA {:.2e} / {:.2e}".format(*ours, *theirs))
    assert ours[0] <= 1.1 * theirs[0] and ours[1] <= 1.1 * theirs[1]
