"""What the adapter's `enable` replaces in transformers, and what `disable` gives back."""

import importlib
import logging
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import pytest

from flashinfer_like.cli.bench import packages
from integrations.families import MODELS, WITHOUT_FLA, warnings_of

pytestmark = WITHOUT_FLA


def test_families_are_found_by_what_their_modules_define(adapter, monkeypatch, caplog):
    import transformers

    assert {x for x in MODELS if hasattr(transformers, MODELS[x][0])} <= set(adapter.FAMILIES)
    whole, partial = (ModuleType(f"transformers_modules.{name}") for name in ("whole", "partial"))
    for module in (whole, partial):
        module.torch_chunk_gated_delta_rule = module.torch_recurrent_gated_delta_rule = print
        monkeypatch.setitem(sys.modules, module.__name__, module)
    whole.causal_conv1d_fn = print
    with caplog.at_level(logging.INFO):
        adapter.enable()
        adapter.enable()
    assert whole.torch_chunk_gated_delta_rule is not print
    assert partial.torch_chunk_gated_delta_rule is print
    (warning,) = warnings_of(caplog)
    assert "transformers_modules.partial: it does not define causal_conv1d_fn" in warning
    assert caplog.text.count("flashinfer_like runs GDN layers") == 1


@pytest.mark.parametrize(
    ("step", "hook", "package", "kernel"),
    [
        (
            "torch_recurrent_gated_delta_rule", "delta_rule",
            "fla.ops.gated_delta_rule", "fused_recurrent_gated_delta_rule",
        ),
        ("recurrent_kimi_delta_attention", "delta_rule", "fla.ops.kda", "fused_recurrent_kda"),
        ("causal_conv1d_update", "convolve_step", "causal_conv1d", "causal_conv1d_update"),
    ],
)  # fmt: skip
def test_a_step_is_left_only_to_a_kernel_that_is_loaded_and_only_on_a_gpu(
    adapter, monkeypatch, tmp_path, step, hook, package, kernel
):
    adapter.enable()  # imports the models, which must not see the stand-ins
    adapter.disable()
    model = ModuleType("transformers_modules.model")
    rule = next(
        (x for x in adapter._RULES.items() if step in x), next(iter(adapter._RULES.items()))
    )
    for name in (*rule, "causal_conv1d_fn", step):
        setattr(model, name, lambda x: "theirs")
    monkeypatch.setitem(sys.modules, model.__name__, model)
    monkeypatch.setattr(adapter.hooks, hook, lambda original, x: "ours")

    def takers():
        adapter.enable()
        return [getattr(model, step)(SimpleNamespace(is_cpu=x)) for x in (True, False)]

    tmp_path.joinpath(*package.split(".")).mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        stray = importlib.import_module(package)
        if stray.__spec__.origin:
            pytest.skip(f"{package} is installed")
        assert not packages.installed(package) and takers() == ["ours", "ours"]
        setattr(stray, kernel, print)
        assert takers() == ["ours", "theirs"]


def test_a_norm_with_another_formula_is_left_alone(adapter, monkeypatch):
    module = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    known = module.Qwen3_5RMSNormGated
    original = known.forward

    def forward(self, x, gate):
        return original(self, x * gate, gate)

    other = type("OtherRMSNormGated", (known,), {"forward": forward})
    monkeypatch.setattr(module, other.__name__, other, raising=False)
    for _ in range(2):
        adapter.enable()
    assert other.forward is forward and known.forward is not original
    adapter.disable()
    assert known.forward is original


def test_disable_undoes_any_number_of_enables(adapter):
    module = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    before = dict(vars(module))
    adapter.enable()
    adapter.enable()
    assert vars(module) != before
    adapter.disable()
    assert vars(module) == before


def test_an_unsuitable_transformers_is_left_unchanged(adapter, monkeypatch):
    first, last = (
        importlib.import_module(f"transformers.models.{family}.modeling_{family}")
        for family in (adapter.FAMILIES[0], adapter.FAMILIES[-1])
    )
    before = dict(vars(first))
    monkeypatch.delattr(last, "torch_chunk_gated_delta_rule")
    with pytest.raises(RuntimeError, match=r"has no .*torch_chunk_gated_delta_rule"):
        adapter.enable()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    with pytest.raises(RuntimeError, match=r"needs 5\.17 or later"):
        adapter.enable()
    assert vars(first) == before
