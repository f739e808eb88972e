"""What only a GPU shows: NCCL, graphs, and memory."""

import contextlib

import torch
import torch.distributed as dist

from distributed.test_results import posed_conv
from flashinfer_like import causal_conv1d
from flashinfer_like.cli.bench.ranks import middle_rank
from flashinfer_like.residuals.reference import with_gradients
from harness import gradients, oracle
from harness.calls import as_tuple
from harness.ranks import Ranks, function_for
from harness.targets import on


def training_step(function, problem):
    """A call that gives the results and gradients, for the problem's contents at that time."""
    names = [n for n, x in problem.items() if torch.is_tensor(x) and x.is_floating_point()]

    def call(*leaves):
        return as_tuple(function(**problem | dict(zip(names, leaves, strict=True))))

    inputs = [problem[name] for name in names]
    grads = [torch.ones_like(x) for x in call(*inputs)]
    return lambda: [x.contiguous() for x in with_gradients(call, inputs, grads)]


def assert_replays(step, offsets, layouts, expected):
    """One graph gives the bits of `expected()` for each layout. Capture forbids any host sync."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step()
        with torch.cuda.graph(graph, stream=stream):
            found = step()
    for layout in layouts:
        offsets.copy_(torch.tensor(layout))
        graph.replay()
        oracle.assert_same_bits(found, expected())


def on_nccl(_, problems):
    group = dist.new_group(backend="nccl")
    for problem in problems:
        plain = causal_conv1d if "x" in problem else gradients.prefill
        step = training_step(lambda **x: function_for(x)(**x, group=group), problem)
        alone = training_step(plain, problem)
        torch.testing.assert_close(step(), alone(), rtol=0, atol=0)
        assert_replays(step, problem["cu_seqlens"], [[0, 0, 700, 900], [0, 1, 2, 1000]], step)
        torch.testing.assert_close(step(), alone(), rtol=0, atol=0)


@on("cuda", "cuda-portable-kda")
def test_nccl_with_one_rank_gives_the_plain_call_s_bits_in_a_graph_too(target, tmp_path):
    lengths = [300, 650, 50]
    problems = [gradients.posed(target, lengths, raw=True), posed_conv(target, lengths)]
    with contextlib.closing(Ranks(tmp_path, 1)) as one:
        one.run(1, on_nccl, problems, target="cuda")


def as_a_middle_rank(_, function, *arguments):
    """The process serves no other call, so its group can give way to torch's stand-in."""
    dist.destroy_process_group()
    return function(*arguments)


def replay_other_layouts(problems):
    layouts = [[0, 0, 0, 8000], [0, 4100, 4500, 8000], [0, 100, 4500, 5000], [0, 4000, 4999, 7000]]
    with middle_rank(8):
        for problem in problems:
            step = training_step(lambda **x: function_for(x)(**x), problem)
            assert_replays(step, problem["cu_seqlens"], layouts, step)


@on("cuda", "cuda-portable-kda")
def test_a_middle_rank_s_graph_replays_with_other_lengths(target, tmp_path):
    problems = [gradients.posed(target, [300, 650, 50]), posed_conv(target, [300, 650, 50])]
    with contextlib.closing(Ranks(tmp_path, 1)) as one:
        one.run(1, as_a_middle_rank, replay_other_layouts, problems, target="cuda")


def held_memory(problem):
    """By the count of ranks: what a forward pass keeps for the backward pass."""
    problem["v"].requires_grad_()
    held = {}
    for ranks in 4, 64:
        with middle_rank(ranks):
            before = torch.cuda.memory_allocated()
            output = function_for(problem)(**problem)
            held[ranks] = torch.cuda.memory_allocated() - before - output.nbytes
            del output
    return held


@on("cuda")
def test_what_a_rank_keeps_does_not_grow_with_the_whole_length(target, tmp_path):
    problem = gradients.posed(target, [4096])
    problem |= {"cu_seqlens": None, "initial_state": None, "output_final_state": False}
    with contextlib.closing(Ranks(tmp_path, 1)) as one:
        (held,) = one.run(1, as_a_middle_rank, held_memory, problem, target="cuda")
    assert 0 < held[64] <= held[4] + 4096
