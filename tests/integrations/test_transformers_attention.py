"""Tiny models of transformers with our attention, beside their eager attention."""

from itertools import pairwise
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from flashinfer_like.integrations import _transformers_attention as ours
from flashinfer_like.reference import relative_error
from harness.targets import on

transformers = pytest.importorskip("transformers", minversion="5.17")

NAME = "flashinfer_like"
TOLERANCE = 2e-5  # Two runs in fp32 differ only in the order of their sums.
_LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8}
_WINDOWS = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
MODELS = {
    "grouped": ("Llama", {"num_key_value_heads": 2}),
    "sliding": ("Qwen3", {"num_key_value_heads": 2, "head_dim": 8, **_WINDOWS}),
    "latent": ("DeepseekV3", {"num_key_value_heads": 4, "v_head_dim": 8, **_LATENT}),
    "encoder": ("Bert", {}),
    "local_encoder": ("ModernBert", {"local_attention": 6, "global_attn_every_n_layers": 2}),
}
MASKS = {
    "plain": None,
    "ones": ["111111111111"] * 3,
    "left": ["000011111111", "111111111111", "000000000001"],
    "right": ["111111110000", "111111111111", "100000000000"],
    "both": ["001111111000", "000000000000", "011111111110"],
    "holes": ["110011101111", "011111110001", "111111111111"],
}
TOKENS = torch.randint(1, 50, (3, 12), generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module", autouse=True)
def enabled():
    from flashinfer_like.integrations import transformers as adapter

    adapter.enable()
    yield adapter
    adapter.disable()


def build(kind, **more):
    family, extra = MODELS.get(kind, (kind, {}))
    config = getattr(transformers, f"{family}Config")(
        vocab_size=50, hidden_size=32, intermediate_size=32, num_hidden_layers=2,
        num_attention_heads=4, initializer_range=0.2, pad_token_id=0, bos_token_id=None,
        eos_token_id=None, **extra | more,
    )  # fmt: skip
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModelFor{'Masked' if 'encoder' in kind else 'Causal'}LM")
    return auto.from_config(config, attn_implementation=NAME).eval()


def mask_of(name):
    return MASKS[name] and torch.tensor([list(map(int, row)) for row in MASKS[name]])


def with_gradients(model, logits):
    weights = torch.arange(logits.numel(), device=logits.device).view(logits.shape).sin()
    found = torch.autograd.grad((logits * weights).sum(), list(model.parameters()))
    return logits.detach(), torch.cat([x.flatten() for x in found])


def assert_like_eager(model, run, eager_run=None):
    with mock.patch.object(ours, "varlen_attention", wraps=ours.varlen_attention) as kernel:
        found = run()
    assert kernel.called
    model.set_attn_implementation("eager")
    for actual, wanted in zip(found, (eager_run or run)(), strict=True):
        assert relative_error(actual, wanted) < TOLERANCE


@pytest.mark.parametrize("padding", MASKS)
@pytest.mark.parametrize("kind", MODELS)
def test_real_tokens_have_eager_logits_and_gradients(kind, padding):
    model, mask = build(kind), mask_of(padding)

    def run():
        logits = model(TOKENS, attention_mask=mask).logits
        return with_gradients(model, logits if mask is None else logits[mask.bool()])

    if padding == "holes" and kind in ("sliding", "local_encoder"):
        with pytest.raises(ValueError, match="padding between a row's tokens"):
            run()
    else:
        assert_like_eager(model, run)


@pytest.mark.parametrize("told_by", ["offsets", "positions", "positions in two rows"])
@pytest.mark.parametrize("kind", ["grouped", "sliding", "latent"])
def test_packed_sequences_are_as_if_run_alone(kind, told_by):
    model, tokens, offsets = build(kind), TOKENS.view(1, -1), [0, 7, 8, 18, 20, 36]
    positions = torch.cat([torch.arange(b - a) for a, b in pairwise(offsets)])
    shape = (2 if "rows" in told_by else 1, -1)
    given = {"position_ids": positions.view(shape), "use_cache": told_by == "offsets"}
    if told_by == "offsets":
        given |= {f"cu_seq_lens_{x}": torch.tensor(offsets) for x in "qk"}

    def alone():
        parts = [model(tokens[:, a:b]).logits[0] for a, b in pairwise(offsets)]
        return with_gradients(model, torch.cat(parts))

    def packed():
        return with_gradients(model, model(tokens.view(shape), **given).logits.flatten(0, 1))

    assert_like_eager(model, packed, alone)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    ("kind", "padding", "prompt"),
    [
        ("grouped", "plain", 12),
        ("grouped", "left", 12),
        ("grouped", "holes", 12),
        ("sliding", "plain", 2),
        ("sliding", "left", 12),
        ("latent", "left", 12),
    ],
)
def test_generation_has_eager_logits(kind, padding, prompt, cache):
    model = build(kind)
    options = {"max_new_tokens": 7, "output_logits": True, "return_dict_in_generate": True}
    options |= {"attention_mask": mask_of(padding), "cache_implementation": cache}
    assert_like_eager(model, lambda: model.generate(TOKENS[:, :prompt], **options).logits)


@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("padding", ["plain", "both"])
def test_a_prefill_may_continue_a_cache(padding, static):
    model, mask = build("sliding"), mask_of(padding)

    @torch.no_grad()
    def run():
        cache = transformers.StaticCache(model.config, 20) if static else None
        cache, parts = cache or transformers.DynamicCache(config=model.config), []
        for begin, end in pairwise([0, 3, 7, 10, 12]):
            seen = None if mask is None else mask[:, :end]
            parts.append(model(TOKENS[:, begin:end], seen, None, cache).logits)
        return [torch.cat(parts, 1)[... if mask is None else mask.bool()]]

    assert_like_eager(model, run)


def test_cross_attention_sees_the_encoder_s_real_tokens():
    model = build("Bert", is_decoder=True, add_cross_attention=True)
    given = {"encoder_hidden_states": torch.randn(3, 12, 32), "use_cache": False}
    given |= {"encoder_attention_mask": mask_of("right")}
    assert_like_eager(model, lambda: with_gradients(model, model(TOKENS[:, :5], **given).logits))


@pytest.mark.parametrize(
    ("kind", "name", "recorded", "replayed"),
    [
        ("grouped", "attention_mask", mask_of("ones"), mask_of("holes")),
        ("sliding", "attention_mask", mask_of("ones"), mask_of("left")),
        ("sliding", "position_ids", torch.arange(12)[None], torch.arange(12)[None] % 7),
    ],
    ids=["holes", "padded", "packed"],
)
@torch.no_grad()
def test_an_exported_model_takes_other_masks(kind, name, recorded, replayed):
    model = build(kind)
    exported = torch.export.export(model, (TOKENS,), {name: recorded, "use_cache": False}).module()
    given = {name: replayed, "use_cache": False}
    real = given.get("attention_mask", TOKENS).bool()
    model.set_attn_implementation("eager")
    found, wanted = (run(TOKENS, **given).logits[real] for run in (exported, model))
    assert relative_error(found, wanted) < TOLERANCE
    if (kind, name) == ("sliding", "attention_mask"):
        with pytest.raises(RuntimeError, match="padding between a row's tokens"):
            exported(TOKENS, **given | {name: mask_of("holes")})


@pytest.mark.parametrize("prepared", [False, True])
@torch.no_grad()
def test_a_model_compiles_and_is_one_graph_with_a_prepared_mask(prepared):
    from transformers.masking_utils import create_masks_for_generate

    model, mask = build("sliding"), mask_of("left")
    masks = create_masks_for_generate(model.config, torch.empty(3, 12, 0), mask, None)
    compiled = torch.compile(model, fullgraph=prepared, backend="eager")
    found = compiled(TOKENS, masks if prepared else mask, use_cache=False).logits
    model.set_attn_implementation("eager")
    assert relative_error(found[mask.bool()], model(TOKENS, mask).logits[mask.bool()]) < TOLERANCE


@on("cpu", "cuda")
@pytest.mark.parametrize("padding", ["left", "right"])
def test_autocast_is_as_accurate_as_eager_attention(target, padding):
    model, mask = build("sliding").to(target.device), mask_of(padding).to(target.device)

    def run(low):
        with torch.autocast(target.device.type, torch.bfloat16, enabled=low):
            logits = model(TOKENS.to(target.device), attention_mask=mask).logits
        return with_gradients(model, logits[mask.bool()])

    found = run(True)
    model.set_attn_implementation("eager")
    for actual, theirs, exact in zip(found, run(True), run(False), strict=True):
        assert relative_error(actual, exact) < 2**0.5 * relative_error(theirs, exact)


def test_a_decode_step_reads_the_cache_in_place():
    model = build("grouped")
    cache, mask = transformers.DynamicCache(config=model.config), mask_of("left")
    with torch.no_grad():
        model(TOKENS[:, :11], mask[:, :11], None, cache)
        with mock.patch.object(ours, "varlen_attention", wraps=ours.varlen_attention) as kernel:
            model(TOKENS[:, 11:], mask, None, cache)
    _, k, v, *_ = kernel.call_args.args
    last = cache.layers[-1]
    assert (k.data_ptr(), v.data_ptr()) == (last.keys.data_ptr(), last.values.data_ptr())


@torch.no_grad()
def test_no_tensor_is_quadratic_in_the_tokens():
    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            result = operator(*arguments, **keywords or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    model, sizes, tokens = build("sliding"), [], torch.ones(1, 300, dtype=torch.long)
    with Sizes():
        model(tokens, attention_mask=torch.arange(300)[None] > 9)
    assert max(sizes) == 300 * model.config.vocab_size


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("padded", [True, False])
def test_a_layer_without_our_mask_is_described_by_its_keywords(causal, padded):
    q, k, v = torch.randn(3, 3, 2, 12, 8)
    real = mask_of("left" if padded else "ones").bool()
    options = {"is_causal": causal, "sliding_window": 3, "scaling": 0.5}
    found, _ = ours.attend(torch.nn.Identity(), q, k, v, real if padded else None, **options)
    behind = torch.arange(12)[:, None] - torch.arange(12)
    seen = (behind < 3) & (behind > (-1 if causal else -3)) & real[:, None, None]
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, scale=0.5)
    assert relative_error(found[real], wanted.transpose(1, 2)[real]) < TOLERANCE


_PACKED = {"cu_seq_lens_q": torch.tensor([0, 5, 36])}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}


@pytest.mark.parametrize(
    ("kind", "config", "given", "message"),
    [
        ("grouped", {"attention_dropout": 0.1}, {}, "a dropout of 0.1"),
        ("Gemma2", {}, {}, "softcap"),
        ("GptOss", {"num_key_value_heads": 2, **_EXPERTS}, {}, "attention sinks"),
        ("Bloom", {}, {}, "BloomForCausalLM, which does not use the attention interface"),
        ("grouped", {}, {"output_attentions": True}, "output_attentions"),
        ("grouped", {}, {"position_bias": torch.zeros(1)}, "position_bias"),
        ("grouped", {}, {"attention_mask": torch.zeros(3, 1, 12, 12)}, "custom 4D attention_mask"),
        ("grouped", {}, {"attention_mask": mask_of("left"), **_PACKED}, "together with"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(kind, config, given, message):
    with pytest.raises(ValueError, match=message):
        build(kind, **config).train()(TOKENS, **given)


def test_a_model_that_works_on_its_mask_is_told_why_it_cannot():
    with pytest.raises(AttributeError, match="does not support a model that uses its mask's"):
        build("Doge")(TOKENS)


def test_packed_sequences_cannot_continue_a_cache():
    model = build("grouped")
    cache = transformers.DynamicCache(config=model.config)
    model(TOKENS, None, None, cache)
    with pytest.raises(ValueError, match="with a cache that holds other keys"):
        model(TOKENS, None, None, cache, **_PACKED)


def test_a_mask_function_that_we_do_not_know_is_refused_by_name():
    from transformers import masking_utils as masks

    def checkered(batch, head, query, key):
        return (query + key) % 2 == 0

    causal, describe = masks.causal_mask_function, transformers.AttentionMaskInterface()[NAME]
    for function, message in (
        (masks.and_masks(causal, checkered), "checkered"),
        (masks.or_masks(causal, causal), "or_masks"),
        (masks.chunked_causal_mask_function(11, torch.zeros(1)), "chunked_overlay"),
    ):
        with pytest.raises(ValueError, match=message):
            describe(batch_size=1, q_length=12, kv_length=12, mask_function=function)


def test_disable_takes_the_name_back(enabled):
    enabled.disable()
    try:
        assert NAME not in transformers.AttentionMaskInterface()
        with pytest.raises(ValueError, match="is not supported"):
            build("grouped")
    finally:
        enabled.enable()
