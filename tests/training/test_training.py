"""A prefill that wants a gradient, among torch's tools. test_gradients.py has the values."""

import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import flashinfer_like
from flashinfer_like import chunk_gated_delta_rule, chunk_kda
from flashinfer_like.gdn import prefill as gdn
from flashinfer_like.kda import prefill as kda
from harness import calls, oracle
from harness.calls import nothing_written
from harness.gradients import (
    INPUTS,
    by_channel,
    differentiate,
    every_rule,
    posed,
    prefill,
    random_grads,
)
from harness.targets import on, recorded_modules

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BARE = dict.fromkeys(("g", "beta", "initial_state", "cu_seqlens")) | {"output_final_state": False}
GATES = pytest.mark.parametrize("by_channel", [False, True], ids=["gdn", "kda"])
EVERY_RULE = on(*every_rule("cpu"), "cuda", *by_channel("cuda-portable"))
FORMS = pytest.mark.parametrize("form", ["fused", "bare"])


def small(target, form="fused", lengths=(21, 3)):
    return posed(target, lengths, raw=form == "fused") | (BARE if form == "bare" else {})


def operations(target):
    """For inference, for a call that wants a gradient, and for its backward pass."""
    family = gdn if target.rule == "gdn" else kda
    return family.PREFILL, family.TRAINING.forward, family.TRAINING.backward


def tracked(problem, *names):
    present = [name for name in names or INPUTS if problem.get(name) is not None]
    return problem | {name: problem[name].clone().requires_grad_() for name in present}


def assert_like_eager(target, problem, function):
    grads = random_grads(target, problem)
    found, expected = differentiate(problem, grads, function), differentiate(problem, grads)
    oracle.assert_same_bits(found.values(), expected.values())


@EVERY_RULE
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_forward_pass_has_the_bits_of_inference(target, dtype):
    dtype = target.pick(dtype, cuda=torch.bfloat16 if dtype == torch.float32 else dtype)
    problem = posed(target, [70, 0, 3], dtype=dtype, padding=2, raw=True)
    for _ in range(2):
        results = target.call(tracked(problem))
        assert all(result.requires_grad for result in results)
        oracle.assert_same_bits([x.detach() for x in results], target.call(problem))


@EVERY_RULE
def test_any_one_input_may_want_a_gradient_after_an_inference_call(target):
    problem = small(target)
    grads = random_grads(target, problem)
    for name, expected in differentiate(problem, grads).items():
        target.call(problem)
        given = tracked(problem, name)
        torch.autograd.backward(target.call(given), grads)
        assert torch.equal(given[name].grad, expected)


@EVERY_RULE
@pytest.mark.parametrize("used", [0, 1], ids=["output", "state"])
def test_either_result_alone_may_be_used(target, used):
    problem = small(target)
    grads = random_grads(target, problem)
    grads[1 - used].zero_()
    found = differentiate(problem, [grads[used]], lambda **given: target.call(given)[used])
    oracle.assert_same_bits(found.values(), differentiate(problem, grads).values())


@EVERY_RULE
def test_only_the_inputs_are_saved_and_only_for_a_gradient(target):
    problem, saved = tracked(small(target)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        with torch.no_grad():
            target.call(problem)
        assert not saved
        target.call(problem)
    assert {x.data_ptr() for x in saved} == {x.data_ptr() for x in calls.tensors(problem).values()}


@EVERY_RULE
def test_training_and_inference_keep_their_quick_paths_at_any_length(target):
    def step(lengths):
        problem = small(target, lengths=lengths)
        differentiate(problem, random_grads(target, problem))
        return [op.checked_calls for op in operations(target)]

    assert step([21, 3]) == step([21, 3]) == step([5, 9, 70])


@EVERY_RULE
def test_a_changed_input_is_noticed_and_a_changed_output_is_not_needed(target):
    problem = small(target)
    assert_like_eager(target, problem, lambda **given: [x.mul_(1) for x in target.call(given)])
    output, _ = target.call(tracked(problem, "q"))
    problem["initial_state"].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@EVERY_RULE
def test_what_writes_the_callers_memory_is_refused(target):
    rule = [target.rule] * (target.rule != "gdn")
    engine = target.engine_step(*rule, [5, 2], (2, 4), sizes=target.pick((24, 40), cuda=(128, 128)))
    problem = tracked(small(target, lengths=[5, 2]), "k")
    refused = engine.keys() - problem.keys() - {"has_initial_state", "checkpoint_every_n_tokens"}
    assert {"output", "output_state", "state_indices", "state_checkpoints"} < refused
    for name in refused:
        message = f"^k requires grad, so {name} must be None"
        with nothing_written(engine), pytest.raises(ValueError, match=message):
            target.call(problem | {name: engine[name]})
    with pytest.raises(ValueError, match=r"^k requires grad, and this call has no backward"):
        target.prepare(problem)


@on(*every_rule("cpu"))
def test_mistakes_are_named_at_the_forward_call(target, monkeypatch):
    problem = tracked(small(target))
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    for change, message in [
        ({"g": problem["g"][:4]}, "g has shape"),
        ({"v": problem["v"].double()}, "v has dtype"),
        ({"initial_state": problem["initial_state"][:1]}, "initial_state has shape"),
        ({"A_log": None}, "A_log is None"),
        ({"beta": [1]}, "beta is a list"),
        ({"checkpoint_every_n_tokens": 64}, "state_checkpoints is None"),
        ({"scale": torch.ones((), requires_grad=True)}, "scale is a Tensor"),
        ({"cu_seqlens": target.tensor([0, 99, 24])}, r"cu_seqlens\[1\] is 99"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"^{message}"):
            target.call(problem | change)


@EVERY_RULE
def test_a_second_derivative_is_refused(target):
    problem = tracked(small(target))
    (grad,) = torch.autograd.grad(target.call(problem)[0].sum(), problem["q"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.sum().backward()


@EVERY_RULE
@FORMS
def test_one_compiled_graph_trains_at_every_length(target, form):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda given: prefill(**given, max_seqlen=len(given["q"])),
        fullgraph=True, dynamic=True, backend="aot_eager",
    )  # fmt: skip
    first, second = (small(target, form, x) for x in ([20, 3, 9, 1, 8] * 2, [70, 3] * 7))

    def function(**given):
        with torch._C.DisableTorchFunction():  # The harness's mode is not for tracing.
            return compiled(given)

    assert_like_eager(target, first, function)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_like_eager(target, second, function)


@EVERY_RULE
@FORMS
def test_both_operators_pass_opcheck(target, form):
    problem = small(target, form)
    grads = random_grads(target, problem)
    calls.assert_passes_opcheck(lambda: differentiate(problem, grads), *operations(target)[1:])


@on(*every_rule("cpu"))
def test_meta_tensors_give_the_shapes_of_the_gradients(target):
    problem = tracked(calls.mapped(small(target), lambda x: x.to("meta")))
    sum(result.sum() for result in prefill(**problem)).backward()
    assert all(
        problem[name].grad.shape == problem[name].shape for name in INPUTS if name in problem
    )


class Layer(torch.nn.Module):
    """Projections, whose results reach the call as strided views, and learnt decay rates."""

    def __init__(self, size=16, by_channel=False):
        super().__init__()
        torch.manual_seed(0)
        self.sizes = [size, size, size, size if by_channel else 1, 1]
        self.rule = chunk_kda if by_channel else chunk_gated_delta_rule
        self.project = torch.nn.Linear(8, 2 * sum(self.sizes))
        self.A_log = torch.nn.Parameter(torch.tensor([-4.0, 0.0]))
        self.dt_bias = torch.nn.Parameter(torch.zeros(2 * self.sizes[3]))

    def forward(self, hidden):
        q, k, v, g, beta = self.project(hidden).unflatten(1, (2, -1)).split(self.sizes, 2)
        return self.rule(
            q, k, v, g.squeeze(2), beta[..., 0], use_qk_l2norm_in_kernel=True, beta_is_logit=True,
            use_gate_in_kernel=True, A_log=self.A_log, dt_bias=self.dt_bias,
        )  # fmt: skip


def gradients(layer, run, seed=1):
    hidden = torch.randn(40, 8, generator=torch.Generator().manual_seed(seed))
    hidden = hidden.to(layer.A_log.device).requires_grad_()
    layer.zero_grad()
    run(hidden).float().square().sum().backward()
    return [x.grad for x in (hidden, *layer.parameters())]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("device", "autocast"),
    [("cpu", False), ("cpu", True), pytest.param("cuda", True, marks=pytest.mark.cuda)],
)
@GATES
def test_checkpointing_changes_no_bit(reentrant, device, autocast, by_channel):
    layer = Layer(128 if device == "cuda" else 16, by_channel).to(device)
    mixed = torch.autocast(device, torch.bfloat16, enabled=autocast)
    expected = gradients(layer, mixed(layer))
    found = gradients(layer, mixed(lambda x: checkpoint(layer, x, use_reentrant=reentrant)))
    oracle.assert_same_bits(found, expected)


def test_autocast_gives_the_gradients_of_a_bf16_projection():
    layer = Layer()
    narrow = copy.deepcopy(layer)
    narrow.project.bfloat16()
    expected = gradients(narrow, lambda hidden: narrow(hidden.bfloat16()))
    found = gradients(layer, torch.autocast("cpu")(layer))
    oracle.assert_same_bits(found, [x.float() for x in expected])


@pytest.mark.parametrize("tracer", ["export", "make_fx"])
@GATES
def test_a_traced_layer_trains(tracer, by_channel):
    layer, example = Layer(by_channel=by_channel), torch.randn(40, 8)
    expected = gradients(layer, layer)
    if tracer == "export":
        traced = torch.export.export(layer, (example,)).module()
    else:
        traced = make_fx(layer)(example)
    oracle.assert_same_bits(gradients(layer, traced), expected)


@GATES
def test_distributed_data_parallel_changes_no_bit(group, by_channel):
    layer = Layer(by_channel=by_channel)
    expected = gradients(layer, layer)
    wrapped = DistributedDataParallel(layer, process_group=group)
    for _ in range(2):  # It rebuilds its buckets after the first step.
        oracle.assert_same_bits(gradients(layer, wrapped), expected)


@EVERY_RULE
def test_warmup_loads_the_backward_pass_when_asked(target):
    with recorded_modules() as loaded:
        differentiate(problem := small(target), random_grads(target, problem))
    for training in (False, True):
        with recorded_modules() as warmed, torch.inference_mode():
            flashinfer_like.warmup(
                target.device, decode=False, training=training, channel_gates=target.rule != "gdn"
            )
        assert (loaded <= warmed) == training
