"""Attention that wants a gradient, among torch's tools. test_gradients.py has the values."""

import copy

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from flashinfer_like import varlen_attention, warmup
from flashinfer_like.attention.passes import ATTENTION, TRAINING
from harness import calls, oracle
from harness.attention_gradients import gradients, random_grads
from harness.targets import on, recorded_modules

pytestmark = [on("cpu", "cuda"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
OPTIONS = {
    "bare": {"cu_seqlens_q": None, "cu_seqlens_k": None},
    "window": {"causal": False, "window_size": (6, 2)},
    "negative scale": {"scale": -0.1},
}
FORMS = pytest.mark.parametrize("form", OPTIONS)


def small(target, form="window", lengths=(21, 3), **more):
    problem = target.problem(lengths, [x + 2 for x in lengths], (4, 2), (64, 40), **more)
    return problem | {"output": None} | OPTIONS[form]


def tracked(problem, names="qkv"):
    return problem | {name: problem[name].clone().requires_grad_() for name in names}


def assert_like_eager(target, problem, function):
    for count in (1, 2):
        grads = random_grads(target, problem)[:count]
        oracle.assert_same_bits(gradients(problem, grads, function), gradients(problem, grads))


@FORMS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_forward_pass_has_the_bits_of_inference(target, dtype, form):
    problem = small(target, form, [70, 0, 3], dtype=dtype, padding=2)
    for _ in range(2):
        results = target.call(tracked(problem))
        assert all(result.requires_grad for result in results)
        oracle.assert_same_bits([x.detach() for x in results], target.call(problem))


def test_a_long_cache_is_split_as_in_inference(target):
    problem = target.problem([4], [5000]) | {"output": None}
    found = [x.detach() for x in target.call(tracked(problem))]
    oracle.assert_same_bits(found, target.call(problem))


def test_any_one_input_may_want_a_gradient_after_an_inference_call(target):
    problem = small(target)
    grads = random_grads(target, problem)
    for name, expected in zip("qkv", gradients(problem, grads), strict=True):
        target.call(problem)
        given = tracked(problem, name)
        torch.autograd.backward(target.call(given), grads)
        assert torch.equal(given[name].grad, expected)


def test_the_log_sum_exp_alone_may_be_used(target):
    problem = small(target)
    grad_output, grad_lse = random_grads(target, problem)
    given = tracked(problem)
    target.call(given)[1].backward(grad_lse)
    expected = gradients(problem, [torch.zeros_like(grad_output), grad_lse])
    oracle.assert_same_bits([given[name].grad for name in "qkv"], expected)


def test_a_lazily_negated_gradient(target):
    problem = small(target)
    grads = random_grads(target, problem)
    negated = [torch._neg_view(-grad) for grad in grads]
    oracle.assert_same_bits(gradients(problem, negated), gradients(problem, grads))


def test_only_the_inputs_and_results_are_saved_and_only_for_a_gradient(target):
    problem, saved = tracked(small(target)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        with torch.no_grad():
            target.call(problem)
        assert not saved
        results = target.call(problem)
    kept = (*calls.tensors(problem).values(), *results)
    assert {x.data_ptr() for x in saved} == {x.data_ptr() for x in kept}


def test_training_and_inference_keep_their_quick_paths_at_any_length(target):
    def step(lengths):
        problem = small(target, lengths=lengths)
        target.call(problem)
        gradients(problem, random_grads(target, problem))
        return [op.checked_calls for op in (ATTENTION, TRAINING.forward, TRAINING.backward)]

    assert step([21, 3]) == step([21, 3]) == step([5, 9, 70])


@pytest.mark.parametrize("name", ["k", "cu_seqlens_q", "output"])
def test_a_tensor_that_changed_before_the_backward_pass_is_noticed(target, name):
    problem = tracked(small(target), "q")
    problem["output"], _ = target.call(problem)
    problem[name].mul_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        problem["output"].sum().backward()


def test_mistakes_are_named_at_the_forward_call(target, monkeypatch):
    problem = tracked(small(target))
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    for change, message in [
        ({"v": problem["v"][:4]}, "v has shape"),
        ({"q": problem["q"].double(), "scale": -1}, "q has dtype"),
        ({"window_size": (-3, 0)}, "window_size is"),
        ({"cu_seqlens_k": None}, "cu_seqlens_k is None"),
        ({"scale": torch.ones((), requires_grad=True)}, "scale is a Tensor"),
        ({"cu_seqlens_k": target.tensor([0, 99, 24])}, r"cu_seqlens_k\[1\] is 99"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"^{message}"):
            target.call(problem | change)


def test_a_second_derivative_is_refused(target):
    problem = tracked(small(target))
    (grad,) = torch.autograd.grad(target.call(problem)[0].sum(), problem["q"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.sum().backward()


@FORMS
def test_one_compiled_graph_trains_at_every_length(target, form):
    torch.compiler.reset()
    compiled = torch.compile(varlen_attention, fullgraph=True, dynamic=True, backend="aot_eager")
    first, second = (small(target, form, x) for x in ([20, 3, 9, 1, 8] * 2, [70, 3] * 7))
    assert_like_eager(target, first, compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_like_eager(target, second, compiled)


@pytest.mark.parametrize("form", ["bare", "window"])
def test_both_operators_pass_opcheck(target, form):
    problem = small(target, form)
    grads = random_grads(target, problem)
    calls.assert_passes_opcheck(
        lambda: gradients(problem, grads), TRAINING.forward, TRAINING.backward
    )


@pytest.mark.parametrize("kind", ["fake", "meta"])
def test_tensors_without_memory_give_the_shapes_of_the_gradients(target, kind):
    change = FakeTensorMode().from_tensor if kind == "fake" else lambda x: x.to("meta")
    problem = tracked(calls.mapped(small(target), change))
    sum(result.sum() for result in varlen_attention(**problem, return_lse=True)).backward()
    for tensor in map(problem.get, "qkv"):
        assert (tensor.grad.shape, tensor.grad.dtype) == (tensor.shape, tensor.dtype)


class Layer(torch.nn.Module):
    """A projection, whose results reach the call as strided views."""

    def __init__(self, target):
        super().__init__()
        torch.manual_seed(0)
        self.project = torch.nn.Linear(8, 4 * 64, device=target.device)
        self.register_buffer("offsets", target.offsets([31, 9]))

    def forward(self, hidden):
        q, k, v = self.project(hidden).unflatten(1, (4, 64)).split([2, 1, 1], 1)
        return varlen_attention(q, k, v, self.offsets, window_size=(20, 0))


def layer_gradients(layer, run):
    hidden = torch.randn(40, 8, generator=torch.Generator().manual_seed(1))
    hidden = hidden.to(layer.offsets.device).requires_grad_()
    layer.zero_grad()
    run(hidden).float().square().sum().backward()
    return [x.grad for x in (hidden, *layer.parameters())]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_checkpointing_changes_no_bit(target, reentrant, autocast):
    layer = Layer(target)
    mixed = torch.autocast(target.device.type, torch.bfloat16, enabled=autocast)
    expected = layer_gradients(layer, mixed(layer))
    found = layer_gradients(layer, mixed(lambda x: checkpoint(layer, x, use_reentrant=reentrant)))
    oracle.assert_same_bits(found, expected)


def test_autocast_gives_the_gradients_of_a_bf16_projection(target):
    layer = Layer(target)
    narrow = copy.deepcopy(layer).bfloat16()
    expected = layer_gradients(narrow, lambda hidden: narrow(hidden.bfloat16()))
    found = layer_gradients(layer, torch.autocast(target.device.type, torch.bfloat16)(layer))
    oracle.assert_same_bits(found, [x.float() for x in expected])


@pytest.mark.parametrize("tracer", ["export", "make_fx"])
def test_a_traced_layer_trains(target, tracer):
    layer, example = Layer(target), target.normal(40, 8)
    expected = layer_gradients(layer, layer)
    if tracer == "export":
        traced = torch.export.export(layer, (example,)).module()
    else:
        traced = make_fx(layer)(example)
    oracle.assert_same_bits(layer_gradients(layer, traced), expected)


def test_distributed_data_parallel_changes_no_bit(target, group):
    layer = Layer(target)
    expected = layer_gradients(layer, layer)
    wrapped = DistributedDataParallel(layer, process_group=group)
    for _ in range(2):  # It rebuilds its buckets after the first step.
        oracle.assert_same_bits(layer_gradients(layer, wrapped), expected)


@pytest.mark.parametrize(("size", "value_size"), [(64, None), (192, 128)])
def test_warmup_loads_the_backward_pass_when_asked(target, size, value_size):
    problem = target.problem([70, 3], size=(size, value_size or size))
    with recorded_modules() as loaded:
        target.call(target.paged(problem))
        for deterministic in (True, False):
            gradients(problem | {"deterministic": deterministic}, random_grads(target, problem))
    sizes = {"attention_dim": size, "attention_value_dim": value_size}
    for training in (False, True):
        with recorded_modules() as warmed, torch.inference_mode():
            warmup(target.device, decode=False, training=training, **sizes)
        missing = {module for module, *_ in loaded - warmed}
        assert missing == {module for module, *_ in loaded if "backward" in module and not training}
