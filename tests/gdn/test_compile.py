"""The call inside torch.compile(fullgraph=True)."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import flashinfer_like
from harness.calls import mapped
from harness.targets import on

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def layer(problem):
    return flashinfer_like.chunk_gated_delta_rule(**problem)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def verify_compiled(target, problem, compiled=None):
    """Inductor takes seconds to start, so these tests stop at the functional graph."""
    compiled = compiled or torch.compile(layer, fullgraph=True, backend="aot_eager")
    target.verify(problem, lambda: compiled(problem))


@on("cpu")
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"output": None, "output_state": None, "use_cp": True, "_cp_chunk_len": 64, "scale": 1},
        {"output": None, "output_state": None, "output_final_state": False, "use_cp": False},
        {"output_final_state": False, "cu_seqlens_cpu": [0, 70, 73], "max_seqlen": 70},
        {"cu_seqlens_cpu": torch.tensor([0, 70, 73])},
    ],
    ids=["buffers", "allocated", "output_only", "host_list", "host_tensor"],
)
def test_results_and_writes_survive_tracing(target, change):
    verify_compiled(target, target.problem([70, 3]) | change)


@on("cpu")
def test_views_of_one_pool_taken_inside_the_graph(target):
    problem = target.engine_step([70, 3])
    states = ("initial_state", "output_state", "state_checkpoints")

    @torch.compile(fullgraph=True, backend="aot_eager")
    def sliced(arguments):
        views = [arguments["output_state"][:6] for _ in states]
        layer(arguments | dict(zip(states, views, strict=True)))
        return arguments["output"], arguments["output_state"]

    verify_compiled(target, problem, sliced)


def test_the_first_use_of_the_package_may_be_inside_a_compiled_function():
    script = """
import torch, flashinfer_like
call = torch.compile(
    lambda x: flashinfer_like.chunk_gated_delta_rule(x, x, x), fullgraph=True, backend="eager"
)
assert call(torch.ones(1, 1, 4)).tolist() == [[[2.0] * 4]]
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@on("cpu")
def test_the_operator_declares_what_it_does(target):
    problem = target.engine_step([70, 3])
    graphs = []

    def record(graph, inputs):
        graphs.append((graph, inputs))
        return graph

    torch.compile(layer, fullgraph=True, backend=record)(problem | {"output": None})
    ((graph, inputs),) = graphs
    operator = torch.ops.flashinfer_like.gdn_prefill.call
    (node,) = graph.graph.find_nodes(op="call_function", target=operator)
    values = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))
    arguments = torch.fx.node.map_arg(node.args, values.get)
    results = torch.library.opcheck(
        operator, arguments, test_utils=("test_schema", "test_faketensor")
    )
    assert set(results.values()) == {"SUCCESS"}


@on("cpu")
def test_mistakes_are_still_refused(target):
    problem = target.problem([5])
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="g has shape"):
        compiled(problem | {"g": problem["g"][:4]})
    problem["q"].requires_grad_()
    with pytest.raises(Exception, match="q requires grad"):
        compiled(problem)


@on("cpu")
def test_an_eager_call_bypasses_the_operator(target):
    def uses_it(device):
        problem = mapped(target.problem([5]), lambda x: x.to(device))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            layer(problem)
        return any(event.name.startswith("flashinfer_like::") for event in profile.events())

    assert uses_it("meta") and not uses_it("cpu")
