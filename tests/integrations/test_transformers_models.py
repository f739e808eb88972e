"""Small models from the real transformers, with the adapter on and off."""

import copy
import importlib.util
import logging
import sys
from unittest import mock

import pytest
import torch

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import fla
from flashinfer_like.reference import relative_error
from harness.targets import on

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("fla") is not None,
    reason="compares with transformers' PyTorch functions, which an installed FLA replaces",
)

# Prefill, continued prefill, then decode.
STEPS = (100, 37, *[1] * 6)
QWEN = pytest.mark.parametrize("family", ["qwen3_5", "qwen3_next"])
# Both runs round alike outside the GDN call, so two fp32 runs differ only by summation order.
FP32_TOLERANCE = 2e-5
# In bf16 the yardstick is transformers' own distance from the fp32 model. Its GDN function works
# in fp32; tensor cores add an independent error, which may be at most as large as the yardstick.
BF16_FACTOR = 2**0.5

_DENSE = {"intermediate_size": 64}
# Every token uses every expert, so that rounding cannot flip a router's choice.
_EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "experts_implementation": "eager",
}
_INDEXER = {
    "indexer_n_heads": 1,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 256,
    "indexer_compress_ratio": 64,
}
_MODELS = {
    "qwen3_5": ("Qwen3_5TextConfig", _DENSE),
    "qwen3_next": ("Qwen3NextConfig", _DENSE | _EXPERTS),
    "qwen3_5_moe": ("Qwen3_5MoeTextConfig", _EXPERTS),
    "qwen4_exp": ("Qwen4ExpTextConfig", _EXPERTS | _INDEXER),
    "olmo_hybrid": ("OlmoHybridConfig", _DENSE | {"pad_token_id": None, "eos_token_id": None}),
}


def build(family, sizes=(128, 128)):
    """An fp32 model whose weights are exact in bf16, and whose logits depend on old tokens."""
    import transformers

    name, extra = _MODELS[family]
    config = getattr(transformers, name)(
        vocab_size=96,
        hidden_size=64,
        num_hidden_layers=3,
        layer_types=["linear_attention", "linear_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=sizes[0],
        linear_value_head_dim=sizes[1],
        initializer_range=0.1,
        attn_implementation="eager",
        **extra,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for layer in model.modules():
        if hasattr(layer, "A_log"):
            # As initialised, a head forgets within a few tokens, which would hide a wrong state.
            layer.A_log.data = torch.tensor([-7.0, -3.0])
            layer.dt_bias.data.zero_()
    return model.bfloat16().float()


def tokens(batch, length, device="cpu"):
    return torch.randint(96, (batch, length), generator=torch.Generator().manual_seed(1)).to(device)


@torch.no_grad()
def converse(model, before_step=lambda step: None):
    """The logits of the two prefills and of all the decode steps, for a batch of two."""
    cache, logits = None, []
    for step, piece in enumerate(tokens(2, sum(STEPS), model.device).split(STEPS, dim=1)):
        before_step(step)
        result = model(piece, past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        logits.append(result.logits)
    return [*logits[:2], torch.cat(logits[2:], dim=1)]


def errors(actual, expected):
    return [relative_error(*pair) for pair in zip(actual, expected, strict=True)]


@pytest.fixture
def kernel():
    """Counts the calls that reach the library."""
    prefill = gdn_prefill.chunk_gated_delta_rule
    with mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy:
        yield spy


def transpose_states(monkeypatch):
    """Plant the mistake that no shape check can see: a [K, V] state read as [V, K]."""
    right = fla.chunk_gated_delta_rule

    def wrong(*args, initial_state, **kwargs):
        state = None if initial_state is None else initial_state.mT
        return right(*args, initial_state=state, **kwargs)

    monkeypatch.setattr(fla, "chunk_gated_delta_rule", wrong)


@pytest.mark.parametrize("family", _MODELS)
def test_same_logits_in_fp32(adapter, kernel, family):
    assert set(_MODELS) == set(adapter.FAMILIES)
    model = build(family, (96, 192) if family == "olmo_hybrid" else (32, 32))
    expected = converse(model)
    assert kernel.call_count == 0
    adapter.enable()
    assert max(errors(converse(model), expected)) < FP32_TOLERANCE
    assert kernel.call_count == 2 * len(STEPS)


@QWEN
@on("cpu", "model", "cuda")
def test_same_logits_in_bf16_unless_the_state_is_transposed(
    adapter, kernel, target, family, monkeypatch
):
    exact = build(family)
    model = copy.deepcopy(exact).to(target.device, torch.bfloat16)
    truth = [logits.to(target.device) for logits in converse(exact)]
    yardstick = max(errors(converse(model), truth))
    adapter.enable()
    ours = errors(converse(model), truth)
    assert kernel.call_count == 2 * len(STEPS)
    transpose_states(monkeypatch)
    planted = errors(converse(model), truth)
    print(f"error of transformers {yardstick:.4f}, ours {max(ours):.4f}, planted {planted[1]:.4f}")
    assert max(ours) < BF16_FACTOR * yardstick
    assert min(planted[1:]) > 3 * BF16_FACTOR * yardstick


@pytest.mark.parametrize("first", [0, 1])
def test_a_cache_outlives_switching(adapter, first):
    model = build("qwen3_5", (32, 32))
    expected = converse(model)
    switches = (adapter.enable, adapter.disable)
    actual = converse(model, lambda step: switches[(first + step) % 2]())
    assert max(errors(actual, expected)) < FP32_TOLERANCE


@torch.no_grad()
def test_packed_sequences_keep_their_states_apart(adapter):
    layer = build("qwen3_5", (32, 32)).model.layers[0].linear_attn
    # Padding at the end of the first sequence keeps the convolution from spanning the two.
    first, second = torch.randn(2, 1, 40, 64)
    first[:, -3:] = 0
    expected = torch.cat([layer(first), layer(second)], dim=1)
    adapter.enable()
    offsets = torch.tensor([0, 40, 80], dtype=torch.int32)
    actual = layer(torch.cat([first, second], dim=1), cu_seq_lens_q=offsets, max_length_q=40, x=1)
    assert relative_error(actual, expected) < FP32_TOLERANCE


def warnings_of(caplog):
    ours = (record for record in caplog.records if record.name.startswith("flashinfer_like"))
    return [record.getMessage() for record in ours if record.levelno == logging.WARNING]


def test_gradients_come_from_the_original(adapter, kernel, caplog):
    model = build("qwen3_5", (32, 32))
    parameter = model.model.layers[0].linear_attn.A_log

    def gradient():
        return torch.autograd.grad(model(tokens(1, 20)).logits.square().sum(), parameter)[0]

    expected = gradient()
    adapter.enable()
    assert expected.abs().min() > 0 and torch.equal(gradient(), expected)
    assert kernel.call_count == 0
    (warning,) = warnings_of(caplog)
    assert "gradients are needed" in warning


@pytest.mark.parametrize(
    ("target", "dtype", "size", "reason"),
    [
        ("cpu", torch.float64, 32, "float64"),
        ("cpu", torch.float32, 264, "head sizes 264"),
        pytest.param("model", torch.float32, 128, "fp32", marks=pytest.mark.host_model),
        pytest.param("model", torch.bfloat16, 24, "head sizes 24", marks=pytest.mark.host_model),
    ],
    indirect=["target"],
)
@torch.no_grad()
def test_hands_over_where_there_is_no_kernel(adapter, caplog, target, dtype, size, reason):
    model = build("qwen3_5", (size, size)).to(dtype)
    expected = model(tokens(1, 9)).logits
    adapter.enable()
    assert torch.equal(model(tokens(1, 9)).logits, expected)
    (warning,) = warnings_of(caplog)
    assert reason in warning


@torch.no_grad()
def test_hands_over_on_other_devices(adapter, caplog):
    layer = build("qwen3_5", (32, 32)).model.layers[0].linear_attn.to("meta")
    adapter.enable()
    assert layer(torch.empty(1, 9, 64, device="meta")).shape == (1, 9, 64)
    (warning,) = warnings_of(caplog)
    assert "on meta" in warning


@torch.no_grad()
def test_compiles_into_one_graph(adapter):
    layer = build("qwen3_5", (32, 32)).model.layers[0].linear_attn
    hidden = torch.randn(2, 70, 64)
    expected = layer(hidden)
    adapter.enable()
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    actual = torch.compile(layer, fullgraph=True, backend=backend)(hidden)
    assert relative_error(actual, expected) < FP32_TOLERANCE
    assert "flashinfer_like.gdn_prefill" in graphs[0]


@torch.no_grad()
def test_an_exported_model_does_not_depend_on_us(adapter, caplog):
    layer = build("qwen3_5", (32, 32)).model.layers[0].linear_attn
    adapter.enable()
    with mock.patch.object(sys.modules[type(layer).__module__], "is_torchdynamo_exporting", bool):
        # That keeps transformers from unrolling its triangular solve, which takes seconds.
        program = torch.export.export(layer, (torch.randn(1, 9, 64),))
    assert "flashinfer_like" not in program.graph_module.code
    (warning,) = warnings_of(caplog)
    assert "being exported" in warning


def test_decode_is_left_to_fla_where_transformers_loaded_it(adapter, kernel, monkeypatch):
    adapter.enable()  # imports the models, which must not see the stand-in
    adapter.disable()
    monkeypatch.setitem(sys.modules, "fla", mock.sentinel.fla)
    adapter.enable()
    converse(build("qwen3_5", (32, 32)))
    assert [len(call.args[0]) for call in kernel.call_args_list] == [200, 200, 74, 74]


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
