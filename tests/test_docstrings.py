"""A user of the wheel has no manual, so `help()` must explain each public function alone."""

import importlib
import inspect
import re

import pytest

MODULES = (
    "", ".distributed", ".reference", ".integrations.fla", ".integrations.transformers",
)  # fmt: skip


def public(suffix):
    """What `__all__` names, or else what the module defines without a leading underscore."""
    module = importlib.import_module(f"flashinfer_like{suffix}")
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", "") == module.__name__
    ]
    return {name: value for name in names if callable(value := getattr(module, name))}


def described(docstring):
    """The names before the colon of each entry under Args or Attributes."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?)+)", docstring, re.MULTILINE)
    labels = re.findall(r"^ {4}(\w[\w,\s]*):", "".join(sections), re.MULTILINE)
    return {name for label in labels for name in re.findall(r"\w+", label)}


@pytest.mark.parametrize("suffix", MODULES)
def test_each_docstring_describes_exactly_its_parameters(suffix):
    callables = public(suffix)
    assert callables
    for name, value in callables.items():
        docstring = inspect.cleandoc(value.__doc__)
        assert not re.search(r"\.md\b", docstring), f"{name} points to the manual"
        if not inspect.isclass(value):
            assert described(docstring) == set(inspect.signature(value).parameters), name
        elif "__init__" in vars(value):
            assert described(docstring) >= set(inspect.signature(value).parameters), name
