"""The plugin inside the released SGLang: its loader, pools, and GDN and KDA backends."""

import dataclasses
import importlib
import logging
import os
import unittest
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import sglang as plugin
from flashinfer_like.integrations.sglang import FlashInferLikeGDNKernel
from integrations.released import layer as oracle
from integrations.released.layer import (
    DEVICE,
    KdaRequest,
    Request,
    assert_close,
    assert_right,
    pack,
)

oracle.require("sglang")
# SGLang ships this to build its attention backends without a model.
kit = importlib.import_module("sglang.test.kits.attention_unittest.attention_methods.gdn_attention")
kda_kit = importlib.import_module(kit.__name__.replace("gdn", "kda"))
if not oracle.ON_GPU:
    oracle.interpretable_exp("sglang.kernels.ops.attention.fla.fused_recurrent")

CONTEXT, SLOTS = 256, 6


def load_plugins(setting):
    from sglang.srt import plugins

    plugins._plugins_loaded = False
    with mock.patch.dict(os.environ, FLASHINFER_LIKE_SGLANG=setting):
        plugins.load_plugins()


def case(spans, mode=kit.ForwardMode.EXTEND, **options):
    return kit.GDNAttentionCase(
        name="plugin",
        backend="triton",
        forward_mode=mode,
        num_k_heads=oracle.KEY_HEADS,
        num_v_heads=oracle.VALUE_HEADS,
        page_size=1,
        prefix_lens=tuple(start for start, _ in spans),
        extend_lens=tuple(end - start for start, end in spans),
        **options,
    )


def build(backend, runner, deterministic):
    kernels = kit.select_linear_attn_backends(
        launch=kit.LinearAttnLaunch.from_published(),
        model=kit.LinearAttnModelFacts(family=kit.LinearAttnFamily.OTHER),
        platform=kit.LinearAttnPlatformFacts.probe(),
    )
    settings = importlib.import_module("sglang.srt.runtime_context").get_exec()
    with (
        kit.get_model().override(linear_attn_backends=kernels),
        settings.deterministic.override(enable_deterministic_inference=deterministic),
    ):
        return backend(runner)


class Engine:
    """Plays the scheduler. Request i of a batch has slot i + 1."""

    def __init__(self, size=oracle.SIZE, deterministic=False, **options):
        plugin.announce.cache_clear()
        shape = {"head_k_dim": size, "head_v_dim": size, "dtype": oracle.DTYPE, "device": DEVICE}
        self.runner = kit.MockGDNModelRunner(
            case=case([(0, 1)], **options),
            model_config=kit.TinyGDNModelConfig(num_heads=1, head_dim=size, context_len=CONTEXT),
            max_context_len=CONTEXT,
            head_dim=size,
            runner_batch_size=SLOTS,
            **shape,
        )
        self.backend = build(kit.GDNAttnBackend, self.runner, deterministic)
        self.kernel = self.backend.kernel_dispatcher.extend_kernel
        self.layer = kit.ProjectedGDNAttention(
            num_k_heads=oracle.KEY_HEADS, num_v_heads=oracle.VALUE_HEADS, **shape
        ).attn
        self.layer.A_log.data = oracle.A_LOG.to(DEVICE)
        self.layer.dt_bias.data = oracle.DT_BIAS.to(DEVICE, oracle.DTYPE)
        torch.manual_seed(0)
        oracle.randomise(self.layer.conv_weights)
        cache = self.backend.state_layer_cache(0)
        self.windows, self.pool = cache.conv[0], cache.temporal

    def request(self, length):
        return Request(length, self.layer.conv_weights, activate=False)

    def plan(self, pieces, mode=kit.ForwardMode.EXTEND, **tracking):
        spans = [(start, end) for _, start, end in pieces]
        batch = kit._make_forward_batch(
            case(spans, mode), self.runner, max_context_len=CONTEXT, device=DEVICE
        )
        for name, values in tracking.items():
            on_host = name.endswith("_cpu") or name == "spec_info"
            setattr(batch, name, values if on_host else torch.tensor(values, device=DEVICE))
        self.backend.init_forward_metadata(batch)
        return batch

    @torch.no_grad()
    def extend(self, pieces, **tracking):
        """Run and check a batch of (request, start, end). Returns the arguments of our call."""
        batch = self.plan(pieces, **tracking)
        prefill = gdn_prefill.chunk_gated_delta_rule
        with mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy:
            output = self.backend.forward_extend(self.layer, batch, *pack(pieces))
        assert_right(pieces, output[0], self.pool[1 : 1 + len(pieces)])
        spy.assert_called_once()
        return spy.call_args.kwargs

    @torch.no_grad()
    def decode(self, pieces):
        batch = self.plan(pieces, kit.ForwardMode.DECODE)
        output = self.backend.forward_decode(self.layer, batch, *pack(pieces))
        assert_right(pieces, output[0], self.pool[1 : 1 + len(pieces)])


class KdaEngine(Engine):
    def __init__(self, lower_bound=None, size=oracle.SIZE, deterministic=False, drafts=0):
        plugin.announce.cache_clear()
        shape = {"head_k_dim": size, "head_v_dim": size, "dtype": oracle.DTYPE, "device": DEVICE}
        heads = dict.fromkeys(("num_k_heads", "num_v_heads"), oracle.VALUE_HEADS)
        first = case([(0, drafts)], kit.ForwardMode.TARGET_VERIFY) if drafts else case([(0, 1)])
        self.runner = kda_kit.MockKDAModelRunner(
            case=dataclasses.replace(first, **heads),
            model_config=kda_kit.TinyKDAModelConfig(
                num_heads=2, head_dim=size, context_len=CONTEXT
            ),
            max_context_len=CONTEXT,
            head_dim=size,
            runner_batch_size=SLOTS,
            **shape,
        )
        self.backend = build(kda_kit.KDAAttnBackend, self.runner, deterministic)
        self.kernel = self.backend.kernel_dispatcher.extend_kernel
        self.backend.kernel_dispatcher.supports_packed_decode_safe_gate = True  # as on CUDA
        self.layer = layer = kda_kit.ProjectedKDAAttention(**heads, **shape).attn
        A_log, dt_bias = (x.to(DEVICE) for x in KdaRequest.parameters(lower_bound))
        layer.A_log.data, layer.dt_bias.data = A_log.view(1, 1, -1, 1), dt_bias  # as in Kimi Linear
        layer.lower_bound = lower_bound
        torch.manual_seed(0)
        oracle.randomise(layer.conv_weights)
        cache = self.backend.state_layer_cache(0)
        self.windows, self.pool = cache.conv[0], cache.temporal

    def request(self, length):
        return KdaRequest(length, self.layer.conv_weights, self.layer.lower_bound)

    @torch.no_grad()
    def extend(self, pieces, **tracking):
        batch, (qkv, a, b) = self.plan(pieces, **tracking), pack(pieces)
        with oracle.spy_on("chunk_kda") as spy:
            output = self.backend.forward_extend(self.layer, batch, qkv, a[None], b[None])
        assert_right(pieces, output[0], self.pool[1 : 1 + len(pieces)])
        spy.assert_called_once()
        return spy.call_args.kwargs

    @torch.no_grad()
    def step(self, forward, batch, pieces, padding=0):
        """Kimi Linear leaves the gate flat in these. Returns the output and our kernel's calls."""
        qkv, a, b = (torch.cat([x, x[:padding]]) for x in pack(pieces))
        with oracle.spy_on("recurrent_kda") as spy:
            output = forward(self.layer, batch, qkv, a.flatten(1), b[None])
        return output[0, : len(qkv) - padding], spy.call_count

    def decode(self, pieces):
        batch = self.plan(pieces, kit.ForwardMode.DECODE)
        output, calls = self.step(self.backend.forward_decode, batch, pieces)
        assert_right(pieces, output, self.pool[1 : 1 + len(pieces)])
        assert calls == 1

    def verify(self, pieces, tree, padding=0):
        """In the tree, drafts 1 and 2 both follow draft 0."""
        links = torch.tensor([[1, -1, -1], [-1, 2, -1]], device=DEVICE)[:, None]
        children, siblings = links.repeat(1, len(pieces), 1)
        drafts = SimpleNamespace(
            draft_token_num=3,
            retrieve_next_token=children,
            retrieve_next_sibling=siblings,
            ragged_verify_layout=None,
        )
        self.backend.topk = 1 + tree
        batch = self.plan(pieces, kit.ForwardMode.TARGET_VERIFY, spec_info=drafts)
        return self.step(self.backend.forward_extend, batch, pieces, padding)


@pytest.fixture(scope="module", autouse=True)
def kernel_when_not_asked():
    load_plugins("")
    kernel = Engine().kernel
    load_plugins("1")
    load_plugins("1")
    return kernel


def test_loads_by_entry_point_only_when_asked_and_only_once(kernel_when_not_asked, caplog):
    assert type(kernel_when_not_asked).__name__ == "TritonGDNKernel"
    with caplog.at_level(logging.INFO):
        assert isinstance(Engine().kernel, FlashInferLikeGDNKernel)
    assert caplog.text.count("flashinfer_like runs GDN prefill") == 1


@pytest.mark.parametrize("deterministic", [False, True])
def test_prefill_continued_prefill_and_decode(deterministic):
    engine = Engine(deterministic=deterministic)
    first, second, third = (engine.request(120) for _ in range(3))
    engine.extend([(first, 0, 70), (second, 0, 1)])
    call = engine.extend([(first, 70, 71), (second, 1, 100), (third, 0, 9)])
    assert call["initial_state"].data_ptr() == engine.pool.data_ptr()
    assert (call["max_seqlen"], call["batch_invariant"]) == (99, deterministic)
    assert engine.backend._use_strided_target_verify_qkv
    with oracle.spy_on("gated_delta_rule_decode_pretranspose") as decode:
        engine.decode([(first, 71, 72), (second, 100, 101), (third, 9, 10)])
    decode.assert_called_once()
    assert not engine.backend._use_strided_target_verify_qkv
    assert not engine.pool[0].any() and not engine.pool[4:].any()


@pytest.mark.parametrize("topk", [1, 2], ids=["chain", "tree"])
def test_verification_passes_sglangs_own_test(topk):
    runner = "sglang.test.kits.attention_unittest.runner_modes.speculative_target_verify_runner"
    drafts = case([(4, 7), (9, 12)], kit.ForwardMode.TARGET_VERIFY)
    shape = {"head_k_dim": oracle.SIZE, "head_v_dim": oracle.SIZE, "dtype": oracle.DTYPE}
    # The kit saves the GPU's generator even where there is none.
    generator = mock.patch.multiple(
        torch.cuda, get_rng_state=mock.DEFAULT, set_rng_state=mock.DEFAULT
    )
    # And it builds the backend for chains.
    width = mock.patch.object(
        kit.GDNAttnBackend, "topk", mock.PropertyMock(return_value=topk), create=True
    )
    with oracle.spy_on("gated_delta_rule_mtp") as steps, generator, width:
        importlib.import_module(runner).run_gdn_eagle_verify_case(
            unittest.TestCase(), drafts, topk=topk, device=DEVICE, **shape
        )
    assert (steps.call_args.kwargs["verify_parents"] is None) == (topk == 1)


def test_prefix_checkpoints_are_saved_and_resumed():
    engine = Engine()
    requests = [engine.request(length) for length in (140, 70, 128)]
    call = engine.extend(
        [(request, 0, len(request.qkv)) for request in requests],
        mamba_track_mask=[True, False, True],
        mamba_track_indices=[4, 5, 6],
        mamba_track_seqlens=[140, 70, 128],
    )
    assert call["checkpoint_state_indices"].tolist() == [-1, 1, -1, -1, -1]
    assert_close(engine.pool[4], requests[0].expected(128)[1])
    assert_close(engine.pool[6], requests[2].expected(128)[1])
    assert not engine.pool[5].any()
    engine.pool[1], engine.windows[1] = engine.pool[4], engine.windows[4]
    engine.extend([(requests[0], 128, 135)])


@torch.no_grad()
def test_a_padded_batch_as_in_a_captured_graph():
    engine = Engine()
    request = Request(80, torch.ones(sum(oracle.widths()), 1), activate=False)
    qkv, a, b = pack([(request, 0, 80)])
    q, k, v = (x.view(1, 80, -1, oracle.SIZE) for x in qkv.split(oracle.widths(), dim=1))
    output = torch.full_like(v, torch.nan)
    engine.backend.kernel_dispatcher.extend(
        *(q, k, v, None, None),
        a=a,
        b=b,
        A_log=engine.layer.A_log,
        dt_bias=engine.layer.dt_bias,
        ssm_states=engine.pool,
        cache_indices=torch.tensor([2, -1, -1], device=DEVICE),
        query_start_loc=torch.tensor([0, 70, 70, 70], device=DEVICE),
        output=output,
    )
    assert_right([(request, 0, 70)], output[0, :70], engine.pool[2:3])
    assert not output[0, 70:].any() and not engine.pool[3:].any()


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"size": 264}, "head sizes 264"), ({"mis_delimiter_indices": ((1,),)}, "multi-item")],
)
def test_steps_aside(options, reason, caplog):
    engine = Engine(**options)
    assert type(engine.kernel).__name__ == "TritonGDNKernel"
    assert reason in caplog.text


@pytest.mark.parametrize(("lower_bound", "deterministic"), [(None, False), (-5.0, True)])
def test_kda_prefill_continued_prefill_and_decode(lower_bound, deterministic, caplog):
    with caplog.at_level(logging.INFO):
        engine = KdaEngine(lower_bound, deterministic=deterministic)
    assert caplog.text.count("flashinfer_like runs KDA prefill") == 1
    first, second, third = (engine.request(120) for _ in range(3))
    engine.extend([(first, 0, 70), (second, 0, 1)])
    call = engine.extend([(first, 70, 71), (second, 1, 100), (third, 0, 9)])
    assert call["initial_state"].data_ptr() == engine.pool.data_ptr()
    assert (call["max_seqlen"], call["batch_invariant"]) == (99, deterministic)
    engine.decode([(first, 71, 72), (second, 100, 101), (third, 9, 10)])
    assert not engine.pool[0].any() and not engine.pool[4:].any()


@pytest.mark.parametrize(("lower_bound", "padding"), [(None, 0), (-5.0, 0), (None, 2)])
def test_a_kda_chain_is_verified(lower_bound, padding):
    """A padded batch stays with SGLang's kernel."""
    engine = KdaEngine(lower_bound, drafts=3)
    first, second = engine.request(73), engine.request(12)
    engine.extend([(first, 0, 70), (second, 0, 9)])
    pool, pieces = engine.pool.clone(), [(first, 70, 73), (second, 9, 12)]
    output, calls = engine.verify(pieces, tree=False, padding=padding)
    assert calls == (not padding) and torch.equal(engine.pool, pool)
    kept = engine.backend.state_layer_cache(0).intermediate_ssm
    assert_right(pieces, output, kept[:2, 2])
    assert_close(kept[0, 0], first.expected(71)[1])


def test_a_kda_tree_gives_what_sglangs_own_kernel_does():
    results = []
    for hooked in True, False:
        engine = KdaEngine(drafts=3)
        if not hooked:
            del engine.backend.kernel_dispatcher.triton_kernel.target_verify
        first, second = engine.request(73), engine.request(12)
        engine.extend([(first, 0, 70), (second, 0, 9)])
        output, calls = engine.verify([(first, 70, 73), (second, 9, 12)], tree=True)
        assert calls == hooked
        assert engine.backend.forward_metadata.retrieve_parent_token[:, 2].tolist() == [0, 0]
        results.append((output, engine.backend.state_layer_cache(0).intermediate_ssm[:2]))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("end", [100, 140])
def test_a_kda_snapshot_is_copied_only_at_the_first_chunk(end, on_host):
    engine = KdaEngine()
    request = engine.request(end)
    engine.extend([(request, 0, 64)])
    tracking = {"mamba_track_mask": [True], "mamba_track_indices": [4]}
    tracking["mamba_track_seqlens"] = [end]
    if on_host:
        tracking |= {"mamba_prefill_track_mask_cpu": [True], "mamba_track_seqlens_cpu": [end]}
        tracking["extend_prefix_lens_cpu"] = [64]
    call = engine.extend([(request, 64, end)], **tracking)
    assert_close(engine.pool[4], request.expected(end // 64 * 64)[1])
    shared = engine.backend.forward_metadata.flashinfer_like_batch
    assert call["prefix_lens"] is shared.snapshot_tables["prefix_lens"]
    assert (shared.tracked_at_start is None) == (end > 128)


def test_kda_checkpoints_are_saved_and_resumed():
    engine = KdaEngine()
    requests = [engine.request(length) for length in (140, 70, 128)]
    engine.extend(
        [(request, 0, len(request.qkv)) for request in requests],
        mamba_track_mask=[True, False, True],
        mamba_track_indices=[4, 5, 6],
        mamba_track_seqlens=[140, 70, 128],
    )
    assert_close(engine.pool[4], requests[0].expected(128)[1])
    assert_close(engine.pool[6], requests[2].expected(128)[1])
    assert not engine.pool[5].any()
    engine.pool[1], engine.windows[1] = engine.pool[4], engine.windows[4]
    engine.extend([(requests[0], 128, 135)])


def test_kda_steps_aside(caplog):
    assert type(KdaEngine(size=264).kernel).__name__ == "TritonKDAKernel"
    assert "leaves KDA prefill" in caplog.text and "264" in caplog.text
