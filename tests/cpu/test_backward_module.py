"""The backward module on each width of vector and any count of threads, and its own checks."""

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.gdn.signatures import BACKWARD
from harness import oracle
from harness.gradients import differentiate, posed, random_grads, verify
from harness.instruction_sets import INSTRUCTION_SETS, load
from harness.targets import on, position, recorded_launches

MODULE = ("gdn_backward_cpu", "default", "cpu")
pytestmark = on("cpu")


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_any_instruction_set_is_right_with_the_same_bits_on_any_threads(target, instruction_set):
    real, built = runtime.launcher, load(MODULE, instruction_set).run
    for heads, sizes in ((3, 6), (7, 65)), ((4, 2), (100, 19)):
        problem = posed(target, [300, 0, 40, 129], heads, sizes=sizes, raw=True)
        grads = random_grads(target, problem)
        with runtime.steered(lambda *x: built if x == MODULE else real(*x), processors=1):
            alone = verify(target, problem, grads)
            for threads in (2, 5, 64):
                with runtime.steered(processors=threads):
                    shared = differentiate(problem, grads)
                oracle.assert_same_bits(shared.values(), alone.values())


def test_the_launcher_refuses_what_would_be_unsafe(target):
    problem = posed(target, [5], (2, 4))
    grads = random_grads(target, problem)
    with recorded_launches() as launches:
        differentiate(problem, grads)
    gate_mode = position(BACKWARD, "workspace") + 1 + BACKWARD.scalars._fields.index("gate_mode")
    keys = dict.fromkeys((position(BACKWARD, x) for x in ("k", "grad_k")), torch.zeros(5, 1, 24))
    for change, message in [
        ({gate_mode: 2}, "raw gates need a_log and dt_bias"),
        (keys, "or one divisor of it"),
        ({position(BACKWARD, "grad_g"): torch.zeros(4, 4)}, "grad_g"),
    ]:
        with pytest.raises(ValueError, match=message):
            runtime.launcher(*MODULE)(*(change.get(i, x) for i, x in enumerate(launches[-1])))
