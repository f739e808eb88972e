import importlib.util

import pytest

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("fla") is not None,
    reason="an installed FLA replaces transformers' PyTorch functions, and needs a GPU",
)


@pytest.fixture
def example(adapter):
    return importlib.import_module("examples.train")


def test_the_model_learns_to_remember_on_our_kernels(adapter, example):
    adapter.enable()
    assert example.train(example.build(), 210)[-1] < example.LEARNT


def test_both_curves_are_printed_and_start_alike(example, capsys):
    assert example.main(steps=5) == 1  # That is too few to learn from.
    for step, line in enumerate(capsys.readouterr().out.splitlines()[-5:], 1):
        printed, theirs, ours = map(float, line.split())
        assert printed == step and ours == pytest.approx(theirs, abs=2e-4)
