"""The rules that every operation keeps. harness/operations.py has the table of operations.

test_contract_torch.py has the boundary with torch, and test_contract_repeats.py the quick path.
"""

import importlib
import inspect
import pkgutil
import subprocess
from itertools import combinations

import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from flashinfer_like.residuals.reference import with_gradients
from harness import calls, oracle
from harness.calls import copied, nothing_written, outcome, refused, tensors
from harness.operations import OPERATIONS, every_kernel, every_operation
from harness.targets import recorded_modules, repeats


def trained(operation, problem, grads):
    """A differentiable operation's results, and then its inputs' gradients."""
    floats = {name: x for name, x in tensors(problem).items() if x.is_floating_point()}

    def function(*inputs):
        return operation.function(**problem | dict(zip(floats, inputs, strict=True)))

    return with_gradients(function, list(floats.values()), grads)


def random_grads(operation, target, problem):
    return [target.normal(*x.shape, dtype=x.dtype) for x in calls.as_tuple(operation.call(problem))]


def rewrite(operation, target, problem, turn):
    """Put other values, offsets and slots in the problem's tensors."""
    later = operation.problem(target)
    if operation.offsets:
        offsets = later[operation.offsets]
        offsets[1:] = (offsets.diff().roll(turn) * (3 - turn) // 3).cumsum(0)
    per_sequence = {"has_initial_state", "prefix_lens", "block_table", "seqused_k"}
    for name in {*operation.slots, *per_sequence} & later.keys():
        later[name] = later[name].roll(turn, 0 if name == "block_table" else ())
    for name in operation.slots[:1]:
        later[name][0] = -1
    for name, tensor in tensors(problem).items():
        tensor.copy_(later[name])


# No sync


@every_kernel("cuda")
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_call_synchronises(operation, target):
    problem = operation.problem(target)
    forms = [problem, calls.needing_copies(problem), operation.bare(problem)]
    if "prefix_lens" in problem and operation.hint:
        forms.append(problem | {"cu_seqlens_cpu": problem["cu_seqlens"].cpu()})
    grads = random_grads(operation, target, problem)
    runtime.forget()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for form in 2 * forms:
            operation.call(form)
            if operation.differentiable:
                trained(operation, form, grads)
        with pytest.raises(RuntimeError, match="synchroniz"):
            grads[0].tolist()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    operation.check(target, problem)


@every_kernel("cuda")
@pytest.mark.parametrize("how", ["first", "repeated", "copied"])
def test_a_graph_replays_with_other_values_offsets_and_slots(operation, target, how):
    problem = operation.problem(target)
    if how == "copied":
        problem = calls.needing_copies(problem)
    if operation.prepared:
        run = flashinfer_like.prepare_gdn_prefill(**problem).run
    else:
        run = lambda: operation.function(**problem)  # noqa: E731
    run()  # The driver may not load a kernel during capture.
    if how == "first":
        runtime.forget()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()
    for turn in range(4):  # The last one leaves no tokens.
        rewrite(operation, target, problem, turn)
        operation.check(target, problem, lambda: graph.replay() or result)


@every_kernel("cuda", having="differentiable")
def test_a_graph_replays_the_backward_pass(operation, target):
    problem = operation.problem(target)
    grads = random_grads(operation, target, problem)
    trained(operation, problem, grads)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = trained(operation, problem, grads)
    rewrite(operation, target, problem, 1)
    for grad in grads:
        grad.copy_(target.normal(*grad.shape))
    graph.replay()
    oracle.assert_same_bits(found, trained(operation, problem, grads))


@pytest.mark.heavy
@every_kernel("cuda")
def test_a_call_follows_the_current_stream_without_waiting_for_it(operation, target):
    """The sync debug mode sees only torch's own calls; a stream that is still busy covers ours."""
    problem = operation.problem(target)
    name = operation.first
    late = copied(problem | {name: torch.zeros_like(problem[name])})
    stream = torch.cuda.Stream()
    target.synchronize()
    with torch.cuda.stream(stream):  # The allocator may wait when a stream first needs memory.
        expected = outcome(operation.call, copied(problem))
        operation.call(copied(problem))
        torch.cuda._sleep(400_000_000)
        late[name].copy_(problem[name])
        slept = stream.record_event()
        result = operation.function(**late)
        returned_early = not slept.query()
    target.synchronize()
    oracle.assert_same_bits(outcome(lambda _: result, late), expected)
    assert returned_early


# Hints


@every_kernel(having="hint")
def test_any_hint_gives_the_right_result(operation, target):
    problem = operation.problem(target, target.pick([70, 1], cuda=[4100, 1, 1, 1]))
    for hint in (-1, 1, 10**30):
        operation.check(target, copied(problem) | {"max_seqlen": hint})


# Ragged input


@every_kernel()
def test_empty_sequences_no_tokens_and_padding(operation, target):
    for lengths, padding in [([0, 5, 0], 3), ([0, 0], 3), ([0], 0), ([], 3), ([], 0)]:
        problem = operation.problem(target, lengths, padding)
        operation.check(target, problem)
        operation.check(target, operation.bare(operation.problem(target, lengths, padding)))


@every_kernel()
def test_a_bad_value_stays_in_its_sequence(operation, target):
    """What one spoilt sequence changes, no other does. Spoilt padding changes nothing."""
    problem = operation.problem(target, padding=4)
    inputs = operation.per_token.keys() - set(operation.written)
    inputs = [name for name in inputs if problem[name].is_floating_point()]

    def results(tokens, value=torch.nan):
        spoilt = copied(problem)
        for name in inputs:
            spoilt[name].movedim(operation.per_token[name], 0)[tokens] = value
        return torch.cat([oracle.bits(x).flatten() for x in calls.as_tuple(operation.call(spoilt))])

    clean, sequences = results(slice(0)), operation.sequences(target)
    changed = [results(tokens) != clean for tokens in sequences]
    changed[1] |= results(sequences[1], torch.inf) != clean
    assert all(mask.any() for mask in changed)
    assert not any((one & other).any() for one, other in combinations(changed, 2))
    assert torch.equal(results(slice(sequences[-1].stop, None)), clean)


# Pools


@every_kernel(having="pools")
def test_a_pool_may_have_any_strides(operation, target):
    problem, name = operation.problem(target), operation.pools[0]
    for pool in (problem[name].mT.contiguous().mT, calls.spaced(problem[name])):
        operation.check(target, calls.replaced(problem, name, pool))


@every_kernel(having="slots")
def test_a_slot_outside_the_pool_reads_zeros_and_writes_nothing(operation, target):
    for name in operation.slots:
        problem = operation.problem(target, [70, 2, 2, 2, 2, 2])
        outside = [len(problem[operation.pools[0]]), -1, -2, 2**32 + 1, -(2**63)]
        problem[name] = torch.cat([target.tensor(outside, torch.int64), problem[name][5:]])
        operation.check(target, problem)


# Determinism


@every_kernel()
def test_the_same_call_gives_the_same_bits(operation, target):
    """On the model each launch gets another schedule."""
    problem = operation.problem(target, target.pick([70, 3], cuda=[1300, 1, 703]))
    grads = random_grads(operation, target, copied(problem))

    def observe():
        if operation.differentiable:
            return trained(operation, problem, grads)
        return outcome(operation.call, copied(problem))

    first = observe()
    for _ in repeats(target.pick(2, cuda=10)):
        oracle.assert_same_bits(observe(), first)


# Errors


@every_operation()
@pytest.mark.parametrize("repeated", [False, True], ids=["first", "repeated"])
def test_a_wrong_tensor_is_named_before_any_write(operation, target, repeated):
    problem = operation.problem(target, [5, 2])
    first = operation.first
    if repeated:
        operation.call(problem)
    with nothing_written(problem):
        for name, good in tensors(problem).items():
            for bad, error, message in [
                ([0], TypeError, f"{name} is a list"),
                (good.double(), TypeError, f"{name} has dtype torch.float64"),
                (good.float().to_sparse(), TypeError, f"{name} is sparse"),
                (good.to("meta"), ValueError, "meta"),
                (good.flatten()[0], ValueError, f"{name} has shape"),
            ]:
                with pytest.raises(error, match=message):
                    operation.call(problem | {name: bad})
            if name != first:
                with pytest.raises(ValueError, match=f"^{name} has shape"):
                    operation.call(problem | {name: good[None]})
                elsewhere = target.pick("meta", cuda="cpu")
                with pytest.raises(ValueError, match=f"^{name} is on {elsewhere}"):
                    operation.call(problem | {name: good.to(elsewhere)})


@every_operation(having="written")
def test_without_a_backward_pass_a_gradient_is_refused(operation, target):
    problem = operation.problem(target, [5, 2])
    for name, tensor in tensors(problem).items():
        if tensor.is_floating_point():
            tracked = calls.replaced(problem, name, tensor.clone().requires_grad_())
            names = "|".join(other for other, x in problem.items() if x is tensor)
            with torch.no_grad():
                operation.call(tracked)
            with nothing_written(problem), pytest.raises(ValueError, match=f"^({names}) requires"):
                operation.call(tracked)


@every_operation(having="written")
def test_a_written_tensor_may_not_overlap_itself(operation, target):
    problem = operation.problem(target, [5, 2])
    operation.call(problem)
    for name in operation.written:
        broadcast = problem[name][..., :1].clone().expand_as(problem[name])
        with nothing_written(problem), pytest.raises(ValueError, match=f"^{name} .* not overlap"):
            operation.call(problem | {name: broadcast})


@every_kernel(having="offsets")
def test_offsets_that_fall_count_as_their_running_maximum_or_are_safe(operation, target):
    problem = operation.problem(target, [8, 8, 8])
    for offsets in ([-5, 20, 3, 10**6], [24, 2**32 + 5, -(2**63), 2**63 - 1]):
        wrong = {operation.offsets: target.tensor(offsets, torch.int64)}
        if operation.running_maximum:
            operation.check(target, copied(problem) | wrong)
        else:
            untouched = oracle.Untouched(problem)
            operation.call(problem | wrong)
            untouched.check({name: [...] for name in operation.written})


@every_operation("cpu", "model", "cuda")
def test_check_mode_passes_good_contents_and_names_bad_ones(operation, target, monkeypatch):
    problem = operation.problem(target, [5, 2])
    operation.call(problem)
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    operation.check(target, problem)
    offsets = [name for name in tensors(problem) if name.startswith("cu_seqlens")]
    for name in (*offsets, *operation.slots):
        bad = problem[name].clone()
        bad[0] = 99
        with nothing_written(problem), pytest.raises(ValueError, match=rf"^{name}\[0\] .*99"):
            operation.call(problem | {name: bad})


@every_operation()
@pytest.mark.parametrize("check", ["0", "1"], ids=["plain", "checked"])
def test_torch_s_default_device_plays_no_part(operation, target, check, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", check)
    problem = operation.problem(target, [5, 2])
    for given in problem, operation.bare(problem):
        first, second = copied(given), copied(given)
        with torch.device("meta"):
            found = outcome(operation.call, first)
        oracle.assert_same_bits(found, outcome(operation.call, second))


# Backends


@every_kernel()
def test_each_dtype(operation, target):
    for dtype in (torch.bfloat16, torch.float16, *target.pick([], cpu=[torch.float32])):
        if (target.backend, dtype) != ("model", torch.float16):  # Each would be one more build.
            operation.check(target, operation.problem(target, dtype=dtype))


@every_operation("model", "cuda")
def test_a_gpu_call_leaves_torch_nothing_to_compute(operation, target):
    problem = operation.problem(target)
    problem |= operation.optional[0] if operation.optional else {}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(2):
            operation.function(**problem)
    names = {event.name[6:] for event in profile.events() if event.name.startswith("aten::")}
    views = {"as_strided", "reshape", "_reshape_alias", "unsqueeze", "view", "view_as"}
    views |= {"mT", "transpose"}
    assert names and all("empty" in name for name in names - views)


# Exports


def public_functions():
    for module in pkgutil.iter_modules(flashinfer_like.__path__):
        if not module.ispkg and not module.name.startswith("_"):
            home = importlib.import_module(f"flashinfer_like.{module.name}")
            members = ((name, getattr(home, name)) for name in getattr(home, "__all__", ()))
            yield from ((name, x) for name, x in members if inspect.isfunction(x))


def test_every_public_function_is_exported_and_has_a_row():
    functions = set(public_functions())
    for name, function in functions:
        assert name in flashinfer_like.__all__ and getattr(flashinfer_like, name) is function
    in_table = {operation.function for operation in OPERATIONS if not operation.prepared}
    prepared = (f"prepare_{rule}_prefill" for rule in ("gdn", "gdn2", "kda"))
    others = {flashinfer_like.warmup, *(getattr(flashinfer_like, name) for name in prepared)}
    assert {function for _, function in functions} - others == in_table


@every_operation()
def test_after_warmup_no_call_loads_or_compiles(operation, target, monkeypatch):
    with recorded_modules() as warmed:
        flashinfer_like.warmup(target.device, **operation.warmup)
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **_: pytest.fail(f"started {args}"))
    with recorded_modules() as loaded:
        problem = operation.problem(target)
        grads = random_grads(operation, target, problem)
        operation.call(operation.bare(operation.problem(target, [5, 70])))
        if operation.differentiable:
            trained(operation, problem, grads)
    assert loaded and loaded <= warmed


# FlashInfer's extras


@every_operation("cpu", having="extras")
def test_a_keyword_that_we_do_not_offer_passes_only_at_its_default(operation, target):
    problem = operation.problem(target)
    for name, (default, other) in operation.extras.items():
        operation.check(target, problem | {name: default})
        with nothing_written(problem), refused(name):
            operation.call(problem | {name: other})
