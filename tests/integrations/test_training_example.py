import importlib.util

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from flashinfer_like.cli.bench import packages
from harness.targets import on, recorded_modules

pytestmark = pytest.mark.skipif(
    packages.installed("fla"),
    reason="an installed FLA replaces transformers' PyTorch functions, and needs a GPU",
)


@pytest.fixture
def example(adapter):
    return importlib.import_module("examples.train")


def dtype_on(target):
    return target.pick(torch.bfloat16, cpu=torch.float32)


@on("cpu", "cuda")
def test_the_model_learns_to_remember_on_our_kernels(target, example):
    model = example.use_our_kernels(example.build().to(target.device))
    losses = example.train(model, example.packed, target.pick(300, cpu=200), dtype_on(target))
    assert losses[-1] < example.LEARNT


@on("cpu", "cuda")
def test_no_other_attention_delta_rule_or_convolution_runs(target, example):
    def step(model, batching):
        """The operators of torch that mix tokens, and our modules. The loss has a log_softmax."""
        with recorded_modules() as modules, profile(activities=[ProfilerActivity.CPU]) as trace:
            example.train(model, batching, 1, torch.bfloat16)
        names = [x.key for x in trace.key_averages() if x.key.startswith("aten::")]
        words = ("attention", "::_softmax", "convolution", "tril")
        return {word for word in words for x in names if word in x}, {x[0] for x in modules}

    model = example.build().to(target.device)
    assert step(model, example.padded)[0] >= {"attention", "convolution", "tril"}
    theirs, ours = step(example.use_our_kernels(model), example.packed)
    assert not theirs and any(name.startswith("norm") for name in ours)
    for operation in ("attention", "gdn", "conv"):
        assert {"backward" in name for name in ours if operation in name} == {False, True}, ours


def test_both_curves_are_printed_and_start_alike(example, capsys):
    assert example.main(steps=5, device="cpu") == 1  # That is too few to learn from.
    for step, line in enumerate(capsys.readouterr().out.splitlines()[-5:], 1):
        printed, theirs, ours = map(float, line.split())
        assert printed == step and ours == pytest.approx(theirs, abs=2e-4)
