"""The KDA layers of the real transformers, with the adapter on and off."""

import copy
import importlib
from unittest import mock

import pytest
import torch

from flashinfer_like import kda_prefill
from flashinfer_like.integrations import support
from flashinfer_like.reference import relative_error
from harness.targets import on
from integrations.families import WITHOUT_FLA, warnings_of

pytestmark = WITHOUT_FLA

CONFIGS = {
    "kimi_linear": "KimiLinearConfig",
    "glm5_next": "Glm5NextTextConfig",
    "bailing_hybrid": "BailingHybridConfig",
}
LAYERS = {
    "kimi_linear": "KimiLinearDeltaAttention",
    "glm5_next": "Glm5NextTextLinearAttention",
    "bailing_hybrid": "BailingHybridDeltaAttention",
}
FAMILIES = pytest.mark.parametrize("family", CONFIGS)
STEPS = (70, 37, 1, 1, 1)  # prefill, continued prefill, then decode
TOLERANCE = 2e-5  # Two fp32 runs differ only by the order of their sums.


def build(family, size=16):
    """One layer in fp32, whose weights are exact in bf16 and whose channels remember."""
    import transformers

    if not hasattr(transformers, CONFIGS[family]):
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
    sizes = {"linear_num_heads": 2, "linear_head_dim": size}
    if family == "bailing_hybrid":
        sizes = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": size}
    config = getattr(transformers, CONFIGS[family])(hidden_size=64, **sizes)
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    torch.manual_seed(0)
    layer = getattr(module, LAYERS[family])(config, 0).eval()
    for name, parameter in layer.named_parameters():
        if name.endswith("A_log"):
            parameter.data.zero_()
        elif name.endswith("dt_bias"):
            parameter.data.view(-1).copy_(torch.linspace(-9, 0, size).repeat(2))
    return config, layer.bfloat16().float()


def hidden_states(batch, length):
    rows = torch.randn(batch, length, 64, generator=torch.Generator().manual_seed(1))
    return rows.bfloat16().float()


@torch.no_grad()
def converse(config, layer):
    from transformers import DynamicCache

    cache, hidden = DynamicCache(config=config), hidden_states(2, sum(STEPS))
    pieces = hidden.to(layer.o_proj.weight).split(STEPS, dim=1)
    return torch.cat([layer(piece, cache) for piece in pieces], dim=1)


@pytest.fixture
def kernel():
    with mock.patch.object(kda_prefill, "chunk_kda", wraps=kda_prefill.chunk_kda) as spy:
        yield spy


@FAMILIES
def test_same_results_in_fp32(adapter, kernel, family):
    model = build(family)
    expected = converse(*model)
    adapter.enable()
    assert family in adapter.FAMILIES
    assert relative_error(converse(*model), expected) < TOLERANCE
    assert kernel.call_count == len(STEPS)


@on("cpu", "cuda")
def test_same_results_in_bf16_unless_the_state_is_transposed(adapter, kernel, target):
    config, exact = build("kimi_linear", 64)
    layer = copy.deepcopy(exact).to(target.device, torch.bfloat16)
    truth = converse(config, exact).to(target.device)
    yardstick = relative_error(converse(config, layer), truth)
    adapter.enable()
    assert relative_error(converse(config, layer), truth) < 2**0.5 * yardstick
    assert kernel.call_count == len(STEPS)

    def transposed(*args, **options):
        state = args[6] if args[6] is None else args[6].mT
        return kernel._mock_wraps(*args[:6], state, *args[7:], **options)

    kernel.side_effect = transposed
    assert relative_error(converse(config, layer), truth) > 10 * yardstick


@FAMILIES
@pytest.mark.parametrize("gradients", [False, True])
def test_a_packed_batch_gives_the_results_of_separate_runs(adapter, kernel, family, gradients):
    (_, layer), hidden = build(family), hidden_states(1, 50)
    expected = torch.cat([layer(piece) for piece in hidden.split([20, 30], dim=1)], dim=1)
    adapter.enable()
    with torch.set_grad_enabled(gradients):
        found = layer(hidden, cu_seq_lens_q=torch.tensor([0, 20, 50]))
    assert relative_error(found.detach(), expected.detach()) < TOLERANCE
    assert found.requires_grad == gradients and kernel.call_count == 1


@FAMILIES
def test_each_parameter_gets_the_gradient_that_transformers_gives(adapter, kernel, caplog, family):
    def gradients():
        return torch.autograd.grad((layer(hidden) * hidden.flip(1)).sum(), list(layer.parameters()))

    (_, layer), hidden = build(family), hidden_states(2, 70)
    theirs = gradients()
    adapter.enable()
    assert max(map(relative_error, gradients(), theirs)) < TOLERANCE
    assert kernel.call_count == 1 and not warnings_of(caplog)


@on("cuda")
def test_a_layer_trains_in_bf16(adapter, kernel, target):
    def gradients(layer):
        rows = hidden.to(layer.o_proj.weight)
        found = torch.autograd.grad((layer(rows) * rows.flip(1)).sum(), list(layer.parameters()))
        return torch.cat([x.flatten().cpu() for x in found])

    (_, exact), hidden = build("kimi_linear", 64), hidden_states(2, 150)
    layer, truth = copy.deepcopy(exact).to(target.device, torch.bfloat16), gradients(exact)
    yardstick = relative_error(gradients(layer), truth)
    adapter.enable()
    assert relative_error(gradients(layer), truth) < 2**0.5 * yardstick
    assert kernel.call_count == 1


def test_a_call_that_has_no_kernel_is_handed_over_with_the_reason(adapter, kernel, caplog):
    (_, layer), hidden = build("kimi_linear", 32), hidden_states(1, 5)
    adapter.enable()
    with torch.no_grad(), mock.patch.object(support, "card_of", return_value=(9, 0)):
        layer.bfloat16()(hidden.bfloat16())
    (size,) = warnings_of(caplog)
    assert "64 or 128 for k" in size
    assert kernel.call_count == 0
