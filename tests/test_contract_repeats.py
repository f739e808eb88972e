"""The quick path: which calls take it, and that no call's outcome depends on those before it."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flashinfer_like._core import runtime
from harness import calls, oracle
from harness.calls import as_tuple, copied, nothing_written, outcome, refused, tensors
from harness.operations import every_kernel, every_operation


@every_kernel(prepared=False)
@pytest.mark.parametrize("bare", [False, True], ids=["full", "bare"])
def test_another_layer_takes_the_quick_path_with_its_own_tensors(operation, target, bare):
    first, second = ((operation.bare if bare else dict)(operation.problem(target)) for _ in "12")
    start = operation.op.checked_calls
    earlier = as_tuple(operation.call(first))
    kept = [result.clone() for result in earlier]
    operation.check(target, second)
    assert operation.op.checked_calls == start + 1
    oracle.assert_same_bits(earlier, kept)


def assert_like_first_calls(operation, problems, quick=True):
    start = operation.op.checked_calls
    found = [outcome(operation.call, copied(problem)) for problem in problems]
    assert (operation.op.checked_calls == start) == quick
    for problem, results in zip(problems, found, strict=True):
        runtime.forget()
        oracle.assert_same_bits(results, outcome(operation.call, copied(problem)))


@every_operation("cpu", "model", "cuda", prepared=False)
def test_new_counts_of_tokens_and_sequences_take_the_quick_path(operation, target):
    batches = [[7, 3], [8, 3], [2] * 5, [target.pick(70, cuda=9000), 1], [0, 3, 0, 1]]
    first, *later = (operation.problem(target, lengths) for lengths in batches)
    for form in (dict, operation.bare):
        operation.call(form(copied(first)))
        assert_like_first_calls(operation, [*map(form, later)], operation.quick_at_any_count)


@every_operation("cpu", "model", "cuda", prepared=False)
def test_calls_that_alternate_all_take_the_quick_path(operation, target):
    problem = operation.problem(target, [5, 2])
    forms = [problem, *(problem | change for change in operation.optional)]
    if target.backend != "model":
        forms.append(operation.problem(target, [5, 2], dtype=torch.float16))
    if operation.real:
        forms.append(problem | {operation.real: 0.3})
    for form in forms:
        operation.call(copied(form))
    assert_like_first_calls(operation, forms)


@every_operation(having="integers")
def test_an_option_of_the_wrong_type_is_refused_whatever_came_before(operation, target):
    """Each of these equals the valid value, and has its hash."""
    problem = operation.problem(target, [5, 2])
    for name, valid in operation.integers.items():
        runtime.forget()
        for _ in range(2):
            for wrong in (float(valid), complex(valid)):
                with nothing_written(problem), refused(name):
                    operation.call(problem | {name: wrong})
            operation.call(problem | {name: valid})


@every_operation("cpu", having="real")
def test_a_complex_number_is_refused_after_the_real_one(operation, target):
    problem = operation.problem(target)
    name = operation.real
    operation.call(problem | {name: 0.5})
    with nothing_written(problem), refused(name):
        operation.call(problem | {name: 0.5 + 0j})


def wider(tensor):
    buffer = tensor.new_zeros(*tensor.shape[:-1], tensor.shape[-1] + 16)
    return buffer[..., :-16].copy_(tensor)


def unaligned(tensor):
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def first_axis_inside(tensor):
    axis = min(1, tensor.ndim - 1)
    return tensor.transpose(0, axis).contiguous().transpose(0, axis)


class Step(NamedTuple):
    """One call. Arguments are chosen by their positions, modulo how many there are."""

    lengths: tuple = (5, 2)
    hint: int | None = None
    absent: frozenset = frozenset()
    layout: tuple | None = None  # an argument, and what to do to it
    overlap: tuple | None = None  # a written argument, another, and their distance in bytes

    def pose(self, operation, target):
        target.seed(0)
        problem = copied(operation.problem(target, list(self.lengths)))
        for index, change in enumerate(operation.optional):
            problem |= change if index in self.absent else {}
        if operation.hint:
            problem["max_seqlen"] = self.hint
        names = list(tensors(problem))
        written = [name for name in operation.written if name in names]
        if self.layout:
            name = names[self.layout[0] % len(names)]
            problem = calls.replaced(problem, name, self.layout[1](problem[name]))
        if self.overlap and written:
            one, other, distance = self.overlap
            pair = written[one % len(written)], names[other % len(names)]
            if problem[pair[0]] is not problem[pair[1]]:
                problem = in_one_buffer(problem, *pair, distance)
        return problem


def in_one_buffer(problem, written, other, distance):
    """Whether the two meet at a given distance depends on the counts."""
    size = distance + problem[written].nbytes + problem[other].nbytes
    buffer = torch.zeros(size, dtype=torch.uint8, device=problem[other].device)
    for name, start in ((written, distance), (other, 0)):
        old = problem[name]
        new = buffer[start : start + old.nbytes].view(old.dtype).view(old.shape)
        problem = calls.replaced(problem, name, new.copy_(old))
    return problem


def steps(longest):
    """Each call differs from the one before in one respect, so that a binding nearly fits it."""
    index = st.integers(0, 17)
    lengths = st.lists(st.integers(0, 4) | st.integers(0, longest), max_size=4).map(tuple)
    layouts = st.sampled_from([wider, unaligned, first_axis_inside, calls.spaced])
    fields = {
        "hint": st.none() | st.integers(-1, 2 * longest),
        "absent": st.frozensets(st.integers(0, 4)),
        "layout": st.none() | st.tuples(index, layouts),
        "overlap": st.none() | st.tuples(index, index, st.sampled_from([0, 16, 512, 4096])),
    }
    counts = st.fixed_dictionaries({"lengths": lengths})
    others = st.one_of(*(st.fixed_dictionaries({name: x}) for name, x in fields.items()))

    def accumulated(rounds):
        made = [Step()]
        for change in (change for pair in rounds for change in pair):
            made.append(made[-1]._replace(**change))
        return made

    return st.lists(st.tuples(others, counts), min_size=2, max_size=4).map(accumulated)


@every_operation("cpu", "model", "cuda", prepared=False)
def test_any_sequence_of_calls_ends_as_first_calls_would(operation, target):
    def observe(step):
        problem = step.pose(operation, target)
        try:
            return None, outcome(operation.call, problem)
        except ValueError as error:
            assert step.overlap and "overlaps" in str(error)
            return str(error), list(tensors(problem).values())

    # Shrinking is left out on a GPU, where a fault makes every later call fail too.
    phases = target.pick([Phase.generate, Phase.shrink], cuda=[Phase.generate])

    @settings(max_examples=target.pick(12, model=2), phases=phases)
    @given(steps(target.pick(70, cuda=3000)))
    def run(sequence):
        runtime.forget()
        seen = [observe(step) for step in sequence]
        for step, (error, found) in zip(sequence, seen, strict=True):
            runtime.forget()
            first_error, expected = observe(step)
            assert error == first_error
            oracle.assert_same_bits(found, expected)

    run()


@every_operation()
def test_threads_share_and_replace_bindings(operation, target):
    batches = ([9], [9], [4, 5], [3], [7], [8, 1, 1])
    problems = [operation.problem(target, lengths) for lengths in batches]
    problems += [operation.bare(problem) for problem in problems]
    expected = [outcome(operation.call, copied(problem)) for problem in problems]

    def work(turn):
        if turn % 7 == 0:
            runtime.forget()
        return outcome(operation.call, copied(problems[turn % len(problems)]))

    with ThreadPoolExecutor(4) as threads:
        for found, wanted in zip(threads.map(work, range(60)), 5 * expected, strict=True):
            oracle.assert_same_bits(found, wanted)


@every_operation("cpu", "model", "cuda")
def test_nothing_keeps_a_tensor_alive(operation, target):
    alive = []
    for form in (dict, dict, operation.bare, operation.bare, calls.needing_copies):
        problem = form(operation.problem(target, [5, 2]))
        if "prefix_lens" in problem and operation.hint:
            problem["cu_seqlens_cpu"] = problem["cu_seqlens"].cpu()
        used = [*tensors(problem).values(), *as_tuple(operation.call(problem))]
        alive += [weakref.ref(held) for x in used for held in (x, x.untyped_storage())]
    del problem, used
    if any(ref() is not None for ref in alive):
        gc.collect()
    assert not any(ref() is not None for ref in alive)


def live_objects():
    """A collection empties Python's free lists. With all objects frozen, it does no more."""
    gc.freeze()
    gc.collect()
    gc.unfreeze()
    return sys.getallocatedblocks()


def assert_memory_levels_off(operation, target):
    """Each round brings 200 new shapes. A leak would hold at least one object for each."""
    most = 2000
    lengths, padding = ([5], most) if operation.offsets else ([1] * most, 0)
    whole = operation.problem(target, lengths, padding)
    if not operation.offsets:
        # Python does the same for a sequence with no slot, and the kernel does far less.
        for name in set(operation.slots) & set(tensors(whole)):
            whole[name][1:] = -1
    axes = {name: axis for name, axis in operation.per_token.items() if name in tensors(whole)}
    growth = []
    for start in range(0, most, 200):
        before = live_objects()
        for count in range(start, start + 200):
            cut = {name: whole[name].narrow(axis, 0, count) for name, axis in axes.items()}
            operation.function(**whole | cut)
        growth.append(live_objects() - before)
        if start and abs(growth[-1]) < 100:
            return
    pytest.fail(f"objects gained in each round: {growth}")


@every_operation("cpu", prepared=False)
def test_bindings_for_ever_new_shapes_take_bounded_memory(operation, target):
    assert_memory_levels_off(operation, target)


@every_operation("model", having="offsets", prepared=False)
def test_a_gpu_s_plans_for_ever_new_shapes_take_bounded_memory(operation, target):
    with runtime.steered(lambda *module: lambda *arguments: None, processors=132):
        assert_memory_levels_off(operation, target)
