"""Attention's modules on each width of vector and any count of threads."""

import pytest
import torch

from flashinfer_like._core import runtime
from harness import oracle
from harness.attention import AttentionTarget
from harness.attention_gradients import differentiate, random_grads, verify
from harness.instruction_sets import INSTRUCTION_SETS, load

MODULES = [(name, "default", "cpu") for name in ("attention_cpu", "attention_backward_cpu")]


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_any_instruction_set_is_right_with_the_same_bits_on_any_threads(instruction_set):
    built = {module: load(module, instruction_set).run for module in MODULES}
    cpu = AttentionTarget("cpu", seed=0)
    problem = cpu.problem([300, 0, 40, 129], [320, 7, 25, 129], (6, 2), (37, 19), torch.float32, 2)
    problem |= {"causal": False, "window_size": (90, 5), "output": None}
    paged, grads = cpu.paged(problem), random_grads(cpu, problem)
    with runtime.steered(lambda *module: built[module], processors=1):
        alone = [*cpu.verify(paged), *verify(cpu, problem, grads)]
        for threads in (2, 5, 64):
            with runtime.steered(processors=threads):
                oracle.assert_same_bits([*cpu.call(paged), *differentiate(problem, grads)], alone)
