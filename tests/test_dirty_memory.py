"""The harness's poison reaches all that a backward pass allocates, on whichever thread it runs."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from harness import attention_gradients, gradients, layer
from harness.attention import AttentionTarget
from harness.layer import LayerTarget
from harness.targets import EVERY_BACKEND, DirtyMemory, on


def delta_rule(target):
    gradients.verify(target, gradients.posed(target, [20], (1, 1)))


def attention(target):
    target = AttentionTarget(target.backend, 0)
    attention_gradients.verify(target, target.problem([20], heads=(1, 1)))


def norm(target):
    inputs = list(LayerTarget(target.backend, 0).norm(5, 128).values())[:3]
    functions = flashinfer_like.gated_rms_norm, layer.norm_reference.gated_rms_norm
    layer.verify_gradients(target, *functions, inputs)


def is_poison(tensor):
    return bool((tensor.reshape(-1).view(torch.uint8) == 0xFF).all())


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("verify", [delta_rule, attention, norm])
def test_a_backward_pass_that_writes_nothing_is_caught(target, verify, monkeypatch):
    """The second pass has the first one's shapes, so it may be handed its right answers."""
    real, fresh, idle = runtime.launcher, [], []

    def launcher(module, *rest):
        launch = real(module, *rest)

        def run(*arguments):
            if not (idle and torch._C._current_graph_task_id() >= 0):
                return launch(*arguments)
            fresh.extend(x for x in arguments if any(x is y for y in idle))

        vars(run).update(vars(launch))  # The quick path stays open.
        return run

    with runtime.steered(launcher):
        verify(target)
        allocate = torch.Tensor.new_empty
        idle.append(object())

        def recorded(*arguments, **options):
            idle.append(allocate(*arguments, **options))
            return idle[-1]

        monkeypatch.setattr(torch.Tensor, "new_empty", recorded)
        with pytest.raises(AssertionError):
            verify(target)
    assert len(fresh) >= 3  # the gradients, and the workspace if there is one
    assert all(map(is_poison, fresh))


def test_poison_reaches_other_threads_until_the_last_user_leaves():
    like, allocate = torch.zeros(1), torch.Tensor.new_empty
    with DirtyMemory(), ThreadPoolExecutor(1) as thread:
        with DirtyMemory():
            pass
        assert is_poison(thread.submit(lambda: like.new_empty(64)).result())
    assert torch.Tensor.new_empty is allocate


def test_the_operations_allocate_only_where_the_poison_reaches():
    root = Path(flashinfer_like.__file__).parent
    for path in root.rglob("*.py"):
        if path.name != "reference.py" and path.relative_to(root).parts[0] != "cli":
            others = re.findall(r"torch\.empty\w*\((?!0,)|\.new_empty_strided", path.read_text())
            assert not others, path
