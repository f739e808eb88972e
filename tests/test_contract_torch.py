"""The boundary with torch: a transform or a wrapped tensor gives the right result, or is refused.

The right result is an eager call's, bit for bit, in what is returned and in what is written.
"""

import contextlib

import pytest
import torch
from torch._C._distributed_c10d import _get_work_registry_size
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed import _functional_collectives as funcol
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

import flashinfer_like
from flashinfer_like._core import runtime
from harness import calls, oracle
from harness.calls import as_tuple, copied, nothing_written, outcome, refused, tensors
from harness.operations import every_operation
from harness.targets import on, recorded_launches

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
FIRST_AND_REPEATED = pytest.mark.parametrize("repeated", [False, True], ids=["first", "repeated"])


def small(operation, target, repeated=False):
    problem = copied(operation.problem(target, [5, 14, 2]))
    if repeated:
        for form in (copied(problem), operation.bare(copied(problem))):
            operation.call(form)
    return problem


def distinct(problem):
    return list({id(x): x for x in tensors(problem).values()}.values())


class Layer(torch.nn.Module):
    """Takes a problem's tensors. It calls with the results allocated, then with every argument."""

    def __init__(self, operation, problem):
        super().__init__()
        position = {id(x): index for index, x in enumerate(distinct(problem))}
        self.positions = {name: position[id(x)] for name, x in tensors(problem).items()}
        self.options = {name: x for name, x in problem.items() if name not in self.positions}
        self.function, self.absent = operation.function, operation.bare({})
        self.hint = operation.hint

    def forward(self, *inputs):
        given = self.options | {name: inputs[at] for name, at in self.positions.items()}
        if self.hint:
            given["max_seqlen"] = given["q"].shape[0]
        bare = self.function(**given | self.absent)
        return *as_tuple(bare), *as_tuple(self.function(**given))


def assert_like_eager(layer, traced, problem):
    def run(function):
        return outcome(lambda given: function(*distinct(given)), copied(problem))

    oracle.assert_same_bits(run(traced), run(layer))


def compiled(layer, inputs, **options):
    torch.compiler.reset()
    return torch.compile(layer, fullgraph=True, **options)


def exported(strict):
    return lambda layer, inputs: torch.export.export(layer, inputs, strict=strict).module()


def graph_of(mode):
    return lambda layer, inputs: make_fx(layer, tracing_mode=mode)(*inputs)


TRACERS = {
    "make_fx_real": graph_of("real"),
    "make_fx_fake": graph_of("fake"),
    "make_fx_symbolic": graph_of("symbolic"),
    "export": exported(strict=False),
    "export_strict": exported(strict=True),
    "functionalize": lambda layer, inputs: torch.func.functionalize(layer),
}


@every_operation(prepared=False)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_call_is_right_for_other_values(operation, target, tracer):
    """In each trace the first call is new, and the second repeats an eager one."""
    problem = small(operation, target)
    layer = Layer(operation, problem)
    operation.call(copied(problem))
    traced = TRACERS[tracer](layer, tuple(distinct(problem)))
    assert_like_eager(layer, traced, small(operation, target))


@every_operation(prepared=False)
def test_one_compiled_graph_serves_every_length_and_batch_size(operation, target):
    # The compiler takes equal sizes for one symbol, so these counts differ from all others.
    first, second = (operation.problem(target, x) for x in ([20, 3, 9, 1, 8] * 2, [70, 3] * 7))
    layer = Layer(operation, first)
    traced = compiled(layer, None, dynamic=True, backend="aot_eager")
    assert_like_eager(layer, traced, first)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_like_eager(layer, traced, second)
    if not operation.differentiable:
        second[operation.first].requires_grad_()
        with pytest.raises(Exception, match=f"{operation.first} requires grad"):
            traced(*distinct(second))


@pytest.mark.heavy
@every_operation("cuda", prepared=False)
def test_inductor_gives_the_same_bits_and_copies_no_pool(operation, target):
    problem = small(operation, target)
    expected = outcome(operation.call, copied(problem))
    function = compiled(operation.function, None)
    with recorded_launches() as launches:
        found = outcome(lambda given: function(**given), problem)
    oracle.assert_same_bits(found, expected)
    (arguments,) = launches
    seen = {x.data_ptr() for x in arguments if isinstance(x, torch.Tensor)}
    assert {problem[name].data_ptr() for name in operation.pools} <= seen


@every_operation()
@FIRST_AND_REPEATED
def test_jit_trace_is_right_or_raises(operation, target, repeated):
    problem = small(operation, target, repeated)
    layer = Layer(operation, problem)
    layer.hint = False  # This tracer makes a tensor of each size.
    try:
        traced = torch.jit.trace(layer, tuple(distinct(problem)), check_trace=False)
    except (TypeError, ValueError, RuntimeError) as error:
        assert "trac" in str(error)
    else:
        assert_like_eager(layer, traced, small(operation, target))


@every_operation(having="prepared")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_a_preparation_is_right_or_raises(operation, target, tracer):
    problem, later = small(operation, target, repeated=True), small(operation, target)
    layer = Layer(operation, problem)
    try:
        traced = TRACERS[tracer](layer, tuple(distinct(problem)))
        traced(*distinct(copied(later)))
    except (TypeError, ValueError, RuntimeError):
        return
    assert_like_eager(layer, traced, later)


@on("cpu", "cuda")
def test_tracing_a_prepared_run_is_right_or_raises(target):
    problem = target.problem([5, 2])
    prepared = target.prepare(problem)
    try:
        graph = make_fx(lambda: prepared.run())()
    except (TypeError, ValueError, RuntimeError):
        return
    problem["v"].neg_()
    target.verify(problem, graph)


@every_operation(prepared=False)
@FIRST_AND_REPEATED
@pytest.mark.parametrize("kind", ["fake", "fake_outside_its_mode", "meta"])
def test_tensors_without_memory_give_the_shapes_of_the_results(operation, target, kind, repeated):
    problem, mode = small(operation, target, repeated), FakeTensorMode()
    layer = Layer(operation, problem)
    inputs = [x.to("meta") if kind == "meta" else mode.from_tensor(x) for x in distinct(problem)]
    with mode if kind == "fake" else contextlib.nullcontext():
        results = layer(*inputs)
    for found, real in zip(results, layer(*distinct(problem)), strict=True):
        assert (found.shape, found.stride(), found.dtype) == (real.shape, real.stride(), real.dtype)
        assert (type(found), found.device) == (type(inputs[0]), inputs[0].device)


@every_operation(prepared=False)
@FIRST_AND_REPEATED
def test_real_tensors_under_a_fake_mode_are_not_written(operation, target, repeated):
    problem = small(operation, target, repeated)
    layer, inputs = Layer(operation, problem), distinct(problem)
    with nothing_written(problem), FakeTensorMode(allow_non_fake_inputs=True):
        shapes = [x.shape for x in layer(*inputs)]
    assert shapes == [x.shape for x in layer(*inputs)]


class Tagged(torch.Tensor):
    """A subclass with memory of its own, and the default `__torch_function__`."""


class Wrapper(torch.Tensor):
    """A subclass that the library has never heard of. Its own data pointer is null."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        like = {"strides": inner.stride(), "dtype": inner.dtype, "device": inner.device}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, **like)
        wrapper.inner = inner
        return wrapper

    def __repr__(self):
        return f"Wrapper({self.inner})"

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))


ACCEPTED = {
    "collective": funcol.AsyncCollectiveTensor,
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=x.is_floating_point()),
    "subclass": lambda x: x.as_subclass(Tagged),
}


@every_operation()
@FIRST_AND_REPEATED
@pytest.mark.parametrize("kind", ACCEPTED)
def test_a_wrapper_of_plain_memory_is_right(operation, target, kind, repeated):
    problem = small(operation, target)
    expected = outcome(operation.call, copied(problem))
    for name in tensors(problem):
        if not repeated:
            runtime.forget()
        given = copied(problem)
        wrapped = calls.replaced(given, name, ACCEPTED[kind](given[name]))
        with torch.no_grad():
            results = [funcol.wait_tensor(x) for x in as_tuple(operation.function(**wrapped))]
        oracle.assert_same_bits([*results, *tensors(given).values()], expected)


@every_operation("cpu")
@FIRST_AND_REPEATED
def test_the_result_of_a_collective_is_waited_for(operation, target, group, repeated):
    problem, name = small(operation, target, repeated), operation.first
    expected = operation.call(copied(problem))
    arriving = funcol.all_to_all_single(problem[name], None, None, group)
    assert isinstance(arriving, funcol.AsyncCollectiveTensor) and _get_work_registry_size() == 1
    found = operation.function(**problem | {name: arriving})
    assert _get_work_registry_size() == 0
    oracle.assert_same_bits(as_tuple(found), as_tuple(expected))


def with_storage_of(count, tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(count)
    return tensor


def with_tangent(call, tensor):
    with forward_ad.dual_level():
        call(forward_ad.make_dual(tensor, torch.ones_like(tensor)))


# Each makes a call, given as a function of one tensor, with that tensor changed.
REFUSED = {
    "unknown_wrapper": lambda call, x: call(Wrapper(x)),
    "freed": lambda call, x: call(with_storage_of(0, x)),
    "too_short": lambda call, x: call(with_storage_of(x.nbytes - 1, x)),
    "vmap": lambda call, x: torch.vmap(call)(torch.stack([x, x])),
    "grad": lambda call, x: torch.func.grad(lambda y: call(y).sum())(x),
    "jvp": lambda call, x: torch.func.jvp(call, (x,), (torch.ones_like(x),)),
    "tangent": with_tangent,
}
DERIVATIVES = ("grad", "jvp", "tangent")


@every_operation()
@FIRST_AND_REPEATED
@pytest.mark.parametrize("kind", REFUSED)
def test_any_other_tensor_is_refused_by_name(operation, target, kind, repeated):
    assert_each_is_refused(operation, target, REFUSED[kind], repeated, kind in DERIVATIVES)


@every_operation("cpu")
@FIRST_AND_REPEATED
def test_a_dtensor_is_refused_by_name(operation, target, group, repeated):
    mesh = DeviceMesh.from_group(group, "cpu")

    def distributed(call, tensor):
        call(DTensor.from_local(tensor, mesh, [Replicate()], run_check=False))

    assert_each_is_refused(operation, target, distributed, repeated)


def assert_each_is_refused(operation, target, change, repeated, floats_only=False):
    problem = small(operation, target)
    if "prefix_lens" in problem and operation.hint:
        problem["cu_seqlens_cpu"] = problem["cu_seqlens"].cpu().clone()
    if repeated:
        operation.call(problem)
    for name, tensor in tensors(problem).items():
        if tensor.is_floating_point() or not floats_only:

            def call(changed, name=name):
                return as_tuple(operation.function(**problem | {name: changed}))[0]

            with nothing_written(problem), refused(name):
                change(call, tensor.clone())


@on("cpu", "model", "cuda")
@pytest.mark.parametrize("copies", [False, True], ids=["in_place", "copied"])
@pytest.mark.parametrize("left", [0, 1], ids=["freed", "too_short"])
def test_a_prepared_run_refuses_memory_that_has_gone_since(target, left, copies):
    problem = target.engine_step([5, 2])
    for name in tensors(problem):
        own = problem | {name: problem[name].clone()}
        own = calls.needing_copies(own) if copies else own
        prepared = flashinfer_like.prepare_gdn_prefill(**own)
        own.pop(name).untyped_storage().resize_(left)
        with nothing_written(own), refused(name):
            prepared.run()


@every_operation()
@FIRST_AND_REPEATED
def test_a_lazily_negated_view_is_right_or_refused(operation, target, repeated):
    problem = small(operation, target, repeated)
    for name, tensor in tensors(problem).items():
        if tensor.dtype == torch.bool:
            continue
        negated = problem | {name: torch._neg_view(-tensor)}
        if operation.op.differentiable:
            operation.check(target, problem, lambda negated=negated: operation.call(negated))
        else:
            with pytest.raises(ValueError, match=f"^{name} is a lazily negated view"):
                operation.call(negated)


@every_operation(having="written")
@pytest.mark.parametrize("copies", [False, True], ids=["in_place", "copied"])
def test_every_write_raises_the_version_counter(operation, target, copies):
    problem = operation.problem(target, [5, 2])
    problem |= {name: x.clone() for name, x in tensors(problem).items()}
    problem = calls.needing_copies(problem) if copies else problem
    for _ in range(2):
        before = {name: x._version for name, x in tensors(problem).items()}
        operation.call(problem)
        raised = {name for name, version in before.items() if problem[name]._version > version}
        assert raised == set(operation.written)


@every_operation("cpu")
def test_inference_tensors_work_inside_and_outside_their_mode(operation, target):
    with torch.inference_mode():
        problem = operation.problem(target)
        operation.check(target, problem)
    operation.check(target, problem)
