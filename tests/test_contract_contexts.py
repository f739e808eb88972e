"""A call runs in the caller's context, in order, and is planned for the SMs that it has."""

import contextlib
import functools

import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from harness import oracle
from harness.calls import copied, outcome
from harness.operations import every_kernel
from harness.targets import on

SMS = 16


@functools.cache
def green_context():
    from torch.cuda.green_contexts import GreenContext

    return GreenContext.create(num_sms=SMS, device_id=torch.cuda.current_device())


@contextlib.contextmanager
def made_current():
    green_context().set_context()
    try:
        yield
    finally:
        green_context().pop_context()


@contextlib.contextmanager
def on_its_stream():
    torch.cuda.synchronize()
    with torch.cuda.stream(green_context().Stream()):
        yield
    torch.cuda.synchronize()


EITHER_WAY = pytest.mark.parametrize("green", [made_current, on_its_stream])


@EITHER_WAY
@every_kernel("cuda")
def test_a_call_in_a_green_context_waits_for_its_producer(operation, target, green):
    problem, name = operation.problem(target), operation.first
    operation.call(copied(problem))  # Its binding is for the whole card.
    with green():
        operation.check(target, copied(problem))
        expected = outcome(operation.call, copied(problem))
        late = copied(problem | {name: torch.zeros_like(problem[name])})
        torch.cuda._sleep(50_000_000)
        late[name].copy_(problem[name])
        oracle.assert_same_bits(outcome(lambda given: operation.function(**given), late), expected)


@EITHER_WAY
@on("cuda")
def test_each_context_gets_a_plan_for_its_own_sms(target, green):
    problem, seen = target.problem([3000, 70]), []

    def call():
        flashinfer_like.chunk_gated_delta_rule(**problem)

    with runtime.steered(pick=lambda choices: seen.append(None) or choices[0]):
        call()
        with green():
            assert runtime.describe(target.device).processors == SMS
            assert flashinfer_like.prepare_gdn_prefill(**problem).plan.launch_args.blocks <= SMS
            seen.clear()
            call()
            call()
        call()
    assert len(seen) == 1  # The green context needed a plan of its own, and each kept its binding.
    assert runtime.describe(target.device).processors > SMS


@EITHER_WAY
@on("cuda-plain", "cuda-cp")
def test_a_call_that_was_prepared_for_the_whole_card_runs_on_a_part_of_it(target, green):
    problem = target.problem([3000, 70] * 20)
    prepared = target.prepare(problem)
    with green():
        target.verify(problem, prepared.run)
