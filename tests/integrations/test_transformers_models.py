"""Small models from the real transformers, with the adapter on and off."""

import contextlib
import copy
import sys
from itertools import pairwise
from unittest import mock

import pytest
import torch

from flashinfer_like import gdn_prefill
from flashinfer_like import layer as layer_steps
from flashinfer_like.integrations import fla, support
from flashinfer_like.reference import relative_error
from harness.gradients import in_float64
from harness.targets import on
from integrations.families import MODELS, WITHOUT_FLA, warnings_of

pytestmark = WITHOUT_FLA

# Prefill, continued prefill, then decode.
STEPS = (100, 37, *[1] * 6)
QWEN = pytest.mark.parametrize("family", ["qwen3_5", "qwen3_next"])
# Both runs round alike outside the GDN call, so two fp32 runs differ only by summation order.
FP32_TOLERANCE = 2e-5
# In bf16 the yardstick is transformers' own distance from the fp32 model. Its GDN function works
# in fp32; tensor cores add an independent error, which may be at most as large as the yardstick.
BF16_FACTOR = 2**0.5

OFFSETS = [0, 40, 100]
HOPPER = (9, 0)
CARDS = pytest.mark.parametrize("card", ["cpu", HOPPER], ids=["cpu", "gpu"])


def build(family, sizes=(128, 128), **more):
    """An fp32 model whose weights are exact in bf16, and whose logits depend on old tokens."""
    import transformers

    name, extra = MODELS[family]
    if not hasattr(transformers, name):
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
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
        **extra | more,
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


def spy_on(name):
    return mock.patch.object(layer_steps, name, wraps=getattr(layer_steps, name))


def seen_as(card):
    """Inside, the adapter decides as it would for this card."""
    return mock.patch.object(support, "card_of", return_value=card)


def transpose_states(monkeypatch):
    """Plant the mistake that no shape check can see: a [K, V] state read as [V, K]."""
    right = fla.chunk_gated_delta_rule

    def wrong(*args, initial_state, **kwargs):
        state = None if initial_state is None else initial_state.mT
        return right(*args, initial_state=state, **kwargs)

    monkeypatch.setattr(fla, "chunk_gated_delta_rule", wrong)


@pytest.mark.parametrize("family", MODELS)
def test_same_logits_in_fp32(adapter, kernel, family):
    model = build(family, (96, 192) if family == "olmo_hybrid" else (32, 32))
    expected = converse(model)
    assert kernel.call_count == 0
    adapter.enable()
    with spy_on("causal_conv1d") as conv, spy_on("gated_rms_norm") as norm:
        assert max(errors(converse(model), expected)) < FP32_TOLERANCE
    assert kernel.call_count == conv.call_count == 2 * len(STEPS) <= norm.call_count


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
def test_a_step_leaves_the_convolution_s_cache_as_transformers_does(adapter):
    model, caches = build("qwen3_5", (32, 32)), []
    for switch in (adapter.disable, adapter.enable):
        switch()
        cache = model(tokens(2, 9), use_cache=True).past_key_values
        model(tokens(2, 1), past_key_values=cache)
        caches.append(cache.layers[0].conv_states[0])
    assert torch.equal(*caches)


def packed(model, offsets=OFFSETS, **more):
    """The logits of one packed row, described as transformers' flattening collator does."""
    bounds = torch.tensor(offsets, dtype=torch.int32, device=model.device)
    positions = torch.cat([torch.arange(end - start) for start, end in pairwise(offsets)])
    given = {"position_ids": positions[None].to(model.device), "use_cache": False} | more
    row = tokens(1, offsets[-1], model.device)
    return model(row, cu_seq_lens_q=bounds, cu_seq_lens_k=bounds, **given).logits


def separate(model, offsets=OFFSETS):
    row = tokens(1, offsets[-1], model.device)
    pieces = [row[:, start:end] for start, end in pairwise(offsets) if start < end]
    return torch.cat([model(piece, use_cache=False).logits for piece in pieces], dim=1)


def sequence_numbers(offsets=OFFSETS):
    return torch.repeat_interleave(torch.tensor(offsets).diff())[None].int()


@pytest.mark.parametrize("family", MODELS)
@torch.no_grad()
def test_a_packed_batch_gives_the_logits_of_separate_runs(adapter, kernel, family):
    model = build(family, (32, 32))
    expected = separate(model)
    adapter.enable()
    assert relative_error(packed(model), expected) < FP32_TOLERANCE
    assert relative_error(packed(model, seq_idx=sequence_numbers()), expected) < FP32_TOLERANCE
    assert kernel.call_count == 4


@on("cpu", "cuda")
@torch.no_grad()
def test_a_packed_batch_in_bf16(adapter, kernel, target):
    exact = build("qwen3_5")
    model = copy.deepcopy(exact).to(target.device, torch.bfloat16)
    truth = separate(exact).to(target.device)
    yardstick = relative_error(separate(model), truth)
    adapter.enable()
    assert relative_error(packed(model), truth) < BF16_FACTOR * yardstick
    assert kernel.call_count == 2


@pytest.mark.parametrize("offsets", [[0, 1, 1, 3, 70, 70], [0, 1, 3], [0, 1, 2], [0, 9]], ids=str)
@pytest.mark.parametrize(("gradients", "card"), [(False, "cpu"), (True, "cpu"), (True, HOPPER)])
def test_short_and_empty_packed_sequences_fill_a_cache(adapter, offsets, gradients, card):
    from transformers import DynamicCache

    model = build("qwen3_5", (32, 32))
    layer, hidden = model.model.layers[0].linear_attn, torch.randn(1, offsets[-1], 64)
    pieces = [hidden[:, start:end] for start, end in pairwise(offsets) if start < end]
    expected = torch.cat([layer(piece) for piece in pieces], dim=1)
    adapter.enable()
    with torch.set_grad_enabled(gradients), seen_as(card):
        cache = DynamicCache(config=model.config)
        actual = layer(hidden, cache, cu_seq_lens_q=torch.tensor(offsets), stray=1)
    assert relative_error(actual.detach(), expected.detach()) < FP32_TOLERANCE


@torch.no_grad()
def test_packing_that_cannot_be_kept_apart_is_refused(adapter):
    model = build("qwen3_5", (32, 32))
    cache = model(tokens(1, 9), use_cache=True).past_key_values
    layer, offsets = model.model.layers[0].linear_attn, torch.tensor(OFFSETS)
    adapter.enable()
    with pytest.raises(ValueError, match="a cache can continue only one"):
        layer(torch.randn(1, 100, 64), cache, cu_seq_lens_q=offsets)
    with pytest.raises(ValueError, match="the batch has 2 rows"):
        layer(torch.randn(2, 50, 64), cu_seq_lens_q=offsets)
    with pytest.raises(ValueError, match=r"seq_idx was given alone|keep packed sequences apart"):
        layer(torch.randn(1, 100, 64), seq_idx=sequence_numbers())


@torch.no_grad()
def test_a_packed_batch_in_a_model_with_an_n_gram_layer(adapter):
    n_grams = {"ngram_vocab_size_base": 101, "ple_embed_dim": 64, "eos_token_id": 0}
    model = build("qwen4_moe", (32, 32), ple_layer_ids=[1], **n_grams)
    (weight,) = (m.conv1d.weight for m in model.modules() if hasattr(m, "ple_embedding"))
    weight.normal_()
    expected = separate(model)
    adapter.enable()
    assert relative_error(packed(model, seq_idx=sequence_numbers()), expected) < FP32_TOLERANCE
    with pytest.raises(ValueError, match="needs seq_idx"):
        packed(model)


def gradients_of(model, run):
    model.zero_grad()
    run(model).float().square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@CARDS
def test_a_packed_batch_gives_the_gradients_of_separate_runs(adapter, kernel, card):
    model = build("qwen3_5", (32, 32)).train()
    expected = gradients_of(model, separate)
    adapter.enable()
    with seen_as(card):
        assert relative_error(gradients_of(model, packed), expected) < FP32_TOLERANCE
    assert kernel.call_count == (2 if card == "cpu" else 0)


@CARDS
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_leaves_the_gradients_as_they_are(adapter, kernel, reentrant, card):
    model = build("qwen3_5", (32, 32)).train()
    adapter.enable()
    with seen_as(card):
        expected = gradients_of(model, packed)
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        assert relative_error(gradients_of(model, packed), expected) < FP32_TOLERANCE
    # Every forward must take the same path, or in bf16 they would round differently.
    assert kernel.call_count == (6 if card == "cpu" else 0)
    kernel.reset_mock()
    with torch.inference_mode():
        packed(model.eval())
    assert kernel.call_count == 2


@pytest.mark.parametrize("family", ["qwen3_5", "olmo_hybrid"])
def test_each_parameter_gets_the_gradient_that_transformers_gives(adapter, kernel, caplog, family):
    def gradients():
        # The logits' norm would be a poor loss: it is nearly constant, so its gradients cancel.
        loss = model(tokens(2, 70), labels=tokens(2, 70)).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    model = build(family, (32, 32)).train()
    theirs = gradients()
    adapter.enable()
    ours = gradients()
    assert kernel.call_count == 2 and not warnings_of(caplog)
    assert max(errors(ours, theirs)) < FP32_TOLERANCE
    kernel.side_effect = lambda *args, **kwargs: [x.float() for x in in_float64(*args, **kwargs)]
    assert max(errors(ours, gradients())) < FP32_TOLERANCE


@on("model", "cuda")
@pytest.mark.parametrize(("family", "sizes"), [("qwen3_5", (128, 128)), ("olmo_hybrid", (96, 192))])
def test_a_model_trains_in_bf16(adapter, kernel, target, caplog, family, sizes):
    if target.backend == "model" and family == "olmo_hybrid":
        pytest.skip("its modules would be built for this test alone")

    def gradients(model):
        logits = model(given.to(model.device)).logits
        found = torch.autograd.grad(logits.float().square().mean(), list(model.parameters()))
        return torch.cat([x.flatten().cpu() for x in found])

    exact, given = build(family, sizes).train(), tokens(2, 150)
    model = copy.deepcopy(exact).to(target.device, torch.bfloat16)
    truth = gradients(exact)
    yardstick = relative_error(gradients(model), truth)
    adapter.enable()
    assert relative_error(gradients(model), truth) < BF16_FACTOR * yardstick
    assert kernel.call_count == 2 and not warnings_of(caplog)


@pytest.mark.parametrize(
    ("card", "dtype", "size", "reason"),
    [
        ("cpu", torch.float64, 32, "float64"),
        ("cpu", torch.float32, 264, "head sizes 264"),
        ((9, 0), torch.float32, 128, "fp32"),
        ((8, 0), torch.bfloat16, 24, "head sizes 24"),
        ((7, 5), torch.bfloat16, 32, "sm_75"),
    ],
)
@torch.no_grad()
def test_hands_over_where_there_is_no_kernel(adapter, caplog, card, dtype, size, reason):
    model = build("qwen3_5", (size, size)).to(dtype)
    expected = model(tokens(1, 9)).logits
    adapter.enable()
    with seen_as(card), contextlib.ExitStack() as stack:
        if "head sizes" in reason:  # They do not keep the convolution and the norm from us.
            assert support.takes_rows(card, dtype, size, True)
            stack.enter_context(mock.patch.object(support, "takes_rows", return_value=False))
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


@pytest.mark.parametrize(("batch", "training"), [(1, False), (2, False), (2, True)])
def test_compiles_into_one_graph(adapter, batch, training):
    layer = build("qwen3_5", (32, 32)).model.layers[0].linear_attn
    hidden = torch.randn(2, 70, 64)
    expected = layer(hidden).detach()
    adapter.enable()
    packing = {"cu_seq_lens_q": torch.tensor([0, 70, 140])} if batch == 1 else {}
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    with torch.set_grad_enabled(training):
        actual = torch.compile(layer, fullgraph=True, backend=backend)(
            hidden.view(batch, -1, 64), **packing
        )
    assert relative_error(actual.detach().view_as(expected), expected) < FP32_TOLERANCE
    assert f"flashinfer_like.gdn_{'training' if training else 'prefill'}" in graphs[0]
    assert all(f"flashinfer_like.{x}" in graphs[0] for x in ("causal_conv1d", "gated_rms_norm"))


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


def test_a_model_on_the_cpu_decodes_with_us_although_fla_is_loaded(adapter, kernel, monkeypatch):
    adapter.enable()  # imports the models, which must not see the stand-in
    adapter.disable()
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", mock.Mock())
    adapter.enable()
    converse(build("qwen3_5", (32, 32)))
    assert {len(call.args[0]) for call in kernel.call_args_list} > {200, 74}
