"""The plugin inside the released vLLM: its loader, metadata builder, and GDN and KDA layers."""

import contextlib
import functools
import importlib.util
import logging
import os
from itertools import accumulate
from unittest import mock

import pytest
import torch

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import vllm as plugin
from integrations.released import layer as oracle
from integrations.released.layer import (
    DEVICE,
    KdaRequest,
    Request,
    assert_close,
    assert_right,
    pack,
)

oracle.require("vllm")
if not oracle.ON_GPU:
    os.environ["VLLM_TARGET_DEVICE"] = "cpu"
gdn = importlib.import_module("vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn")

BLOCK, COLUMNS, SLOTS = 64, 4, 16
USUAL, OLMO = (oracle.SIZE, oracle.SIZE), (96, 192)
PREFIX = "model.layers.0.linear_attn"


@pytest.fixture(scope="module")
def loaded():
    """Load the plugins as vLLM does: once without the setting, then twice with it."""
    from vllm import plugins

    def load(setting):
        plugins.plugins_loaded = False
        with mock.patch.dict(os.environ, FLASHINFER_LIKE_VLLM=setting):
            plugins.load_general_plugins()
        return gdn.fi_chunk_gated_delta_rule

    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("vllm").addHandler(handler)
    logging.getLogger("vllm").setLevel(logging.INFO)
    return [gdn.fi_chunk_gated_delta_rule, load(""), load("1"), load("1")], lines


@pytest.fixture(scope="module")
def config(loaded, tmp_path_factory):
    from transformers import Qwen3NextConfig
    from vllm import ModelRegistry, config, distributed
    from vllm.model_executor.models.qwen3_next import Qwen3NextForCausalLM
    from vllm.v1.worker.workspace import init_workspace_manager

    # Or vLLM would import itself again in a child process, to inspect this class.
    ModelRegistry.register_model("Qwen3NextForCausalLM", Qwen3NextForCausalLM)
    folder = tmp_path_factory.mktemp("model")
    Qwen3NextConfig(
        architectures=["Qwen3NextForCausalLM"],
        hidden_size=64,
        linear_num_key_heads=oracle.KEY_HEADS,
        linear_num_value_heads=oracle.VALUE_HEADS,
        linear_key_head_dim=oracle.SIZE,
        linear_value_head_dim=oracle.SIZE,
    ).save_pretrained(folder)
    chosen = config.VllmConfig(
        model_config=config.ModelConfig(
            str(folder), skip_tokenizer_init=True, dtype=oracle.DTYPE, max_model_len=BLOCK * COLUMNS
        )
    )
    cache = chosen.cache_config
    cache.enable_prefix_caching = True
    cache.mamba_block_size = cache.hash_block_size = cache.cache_hit_alignment_tokens = BLOCK
    # A server on the CPU bypasses the steps that the plugin replaces, but this test calls them.
    on_cpu = mock.patch.object(plugin, "_card_of", return_value="cpu")
    with (
        contextlib.nullcontext() if oracle.ON_GPU else on_cpu,
        mock.patch.object(torch.accelerator, "empty_cache"),
        config.set_current_vllm_config(chosen),
    ):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel()
        init_workspace_manager(torch.device(DEVICE))
        yield chosen


class Engine:
    """Plays the model runner. Request i owns the blocks in row i of the table."""

    def __init__(self, config, sizes=USUAL):
        self.config, self.sizes, model = config, sizes, config.model_config.hf_config
        model.linear_key_head_dim, model.linear_value_head_dim = sizes
        config.compilation_config.static_forward_context.clear()
        layer = gdn.QwenGatedDeltaNetAttention(model, config, PREFIX)
        self.layer = layer.to(DEVICE, oracle.DTYPE)
        layer.A_log.data = oracle.A_LOG.to(DEVICE)
        layer.dt_bias.data = oracle.DT_BIAS.to(DEVICE, oracle.DTYPE)
        self.allocate()

    def allocate(self):
        from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
        from vllm.v1.kv_cache_interface import MambaSpec

        layer, config = self.layer, self.config
        torch.manual_seed(0)
        self.weights = oracle.randomise(layer.conv1d.weight.data)[:, 0]
        conv_shape, state_shape = layer.get_state_shape()
        windows = torch.zeros(SLOTS, *conv_shape, dtype=oracle.DTYPE, device=DEVICE)
        # Slots are padded, and hold rubbish until they are written.
        self.pool = torch.full((SLOTS, 2, *state_shape), torch.nan, device=DEVICE)[:, 0]
        layer.kv_cache = (windows, self.pool)
        self.table = torch.arange(1, 1 + 3 * COLUMNS, dtype=torch.int32).view(3, COLUMNS)
        spec = MambaSpec(
            block_size=BLOCK, shapes=(conv_shape, state_shape), dtypes=self.layer.get_state_dtype()
        )
        self.builder = GDNAttentionMetadataBuilder(spec, [PREFIX], config, torch.device(DEVICE))

    def request(self, length):
        return Request(length, self.weights, beta_scale=self.layer.beta_scale, sizes=self.sizes)

    def slot(self, row, tokens):
        return int(self.table[row, (tokens - 1) // BLOCK])

    def step(self, pieces):
        """Run and check a batch of (request, start, end). Returns our call's keywords."""
        for row, (_, start, end) in enumerate(pieces):
            for cache in self.layer.kv_cache if start else ():
                cache[self.slot(row, end)] = cache[self.slot(row, start)].clone()
        output, spy = self.run(pieces)
        slots = [self.slot(row, end) for row, (*_, end) in enumerate(pieces)]
        assert_right(pieces, output, [self.pool[slot] for slot in slots])
        spy.assert_called_once()
        return spy.call_args.kwargs

    def run(self, pieces, **speculation):
        """Returns the output, and the spy on our kernel."""
        from vllm.forward_context import set_forward_context
        from vllm.v1.attention.backend import CommonAttentionMetadata

        lengths = [end - start for _, start, end in pieces]
        offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
        ends = torch.tensor([end for *_, end in pieces], dtype=torch.int32)
        common = CommonAttentionMetadata(
            query_start_loc=offsets.to(DEVICE),
            query_start_loc_cpu=offsets,
            seq_lens=ends.to(DEVICE),
            seq_lens_cpu_upper_bound=ends,
            num_reqs=len(pieces),
            num_actual_tokens=sum(lengths),
            max_query_len=max(lengths),
            max_seq_len=int(ends.max()),
            block_table_tensor=self.table[: len(pieces)].to(DEVICE),
            slot_mapping=torch.zeros(sum(lengths), dtype=torch.int64, device=DEVICE),
        )
        qkv, a, b = pack(pieces)
        output = qkv.new_full((len(qkv), oracle.VALUE_HEADS, self.sizes[1]), torch.nan)
        with (
            torch.inference_mode(),
            set_forward_context(
                {PREFIX: self.builder.build(0, common, **speculation)}, self.config
            ),
        ):
            return output, self.forward(qkv, a, b, output)

    def forward(self, qkv, a, b, output):
        prefill = gdn_prefill.chunk_gated_delta_rule
        with mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy:
            self.layer._forward_core(qkv, b, a, output)
        return spy


@functools.cache
def triton_convolution_step():
    """On the CPU, vLLM's module replaces it with a compiled one that takes no drafts."""
    spec = importlib.util.find_spec("vllm.model_executor.layers.mamba.ops.causal_conv1d")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.object(gdn.current_platform, "is_cpu", return_value=False):
        spec.loader.exec_module(module)
    return module.causal_conv1d_update


class KdaEngine(Engine):
    def __init__(self, config, lower_bound=None, drafts=0):
        from vllm.model_executor.layers.mamba.gdn import kimi_gdn_linear_attn as kimi

        if not oracle.ON_GPU:  # vLLM's own two refuse the CPU.
            kimi.gather_initial_states = lambda pool, slots, had: pool[slots].where(
                had[:, None, None, None], 0
            )
            kimi.scatter_states = mock.Mock(side_effect=lambda pool, x, at: pool.__setitem__(at, x))
            kimi.causal_conv1d_update = triton_convolution_step()
        self.config, self.sizes = config, USUAL
        config.model_config.hf_config.linear_key_head_dim = 0  # Kimi Linear has no GDN layer.
        config.compilation_config.static_forward_context.clear()
        attention = {
            "head_dim": oracle.SIZE, "num_heads": oracle.VALUE_HEADS, "short_conv_kernel_size": 4,
            "gate_lower_bound": lower_bound, "kda_layers": [1], "full_attn_layers": [],
        }  # fmt: skip
        model = kimi.KimiLinearConfig(hidden_size=64, linear_attn_config=attention)
        with torch.device(DEVICE):
            self.layer = layer = kimi.KimiGatedDeltaNetAttention(model, config, PREFIX)
        parameters = (x.to(DEVICE) for x in KdaRequest.parameters(lower_bound))
        layer.A_log.data, layer.dt_bias.data = parameters
        layer.o_norm.forward = lambda rows, gate: rows
        layer.num_spec = drafts
        self.allocate()
        builder = self.builder
        builder.num_spec = builder.num_speculative_blocks = drafts
        builder.use_spec_decode = drafts > 0
        builder.use_full_cuda_graph &= not drafts  # Its static tables have no room for them.

    def request(self, length):
        return KdaRequest(length, self.weights, self.layer.gate_lower_bound)

    def forward(self, qkv, a, b, output):
        with oracle.spy_on("chunk_kda") as prefill, oracle.spy_on("recurrent_kda") as steps:
            self.layer._forward(qkv, a[None], None, b[None], output[None])
        return steps if steps.called else prefill

    def verify(self, pieces, accepted, prefills=()):
        """Check drafts that stay within a request's first block. Token t's slot is in column t."""
        counts = [end - start - 1 for _, start, end in pieces] + [-1] * len(prefills)
        output, spy = self.run(
            [*pieces, *prefills],
            num_accepted_tokens=torch.tensor(accepted + [1] * len(prefills), device=DEVICE).int(),
            num_decode_draft_tokens_cpu=torch.tensor(counts),
        )
        slots = [self.table[row, max(count, 0)] for row, count in enumerate(counts)]
        assert_right([*pieces, *prefills], output, [self.pool[slot] for slot in slots])
        assert spy.call_args.kwargs["num_accepted_tokens"].tolist() == accepted


def test_loads_by_entry_point_only_when_asked_and_only_once(loaded, config):
    (original, unasked, asked, again), lines = loaded
    assert unasked is original and asked is not original and again is asked
    engine = Engine(config)
    engine.step([(engine.request(9), 0, 9)])
    assert sum("flashinfer_like runs" in line for line in lines) == 1


@pytest.mark.parametrize("beta_scale", [1, 2])
@pytest.mark.parametrize("sizes", [USUAL, OLMO], ids=str)
def test_prefill_then_a_mixed_batch(config, sizes, beta_scale):
    """At OLMo's head sizes, vLLM alone would pick Triton on any card."""
    engine = Engine(config, sizes)
    engine.layer.beta_scale = beta_scale
    first, second, third = (engine.request(60) for _ in range(3))
    engine.step([(first, 0, 30), (second, 0, 21)])
    # The first request now decodes. With a scaled beta, vLLM's own kernel reads our state.
    with oracle.spy_on("gated_delta_rule_mtp") as steps:
        call = engine.step([(first, 30, 31), (second, 21, 60), (third, 0, 9)])
    assert steps.call_count == (beta_scale == 1 and (sizes == USUAL or not oracle.ON_GPU))
    assert call["initial_state"] is call["output_state"] is engine.pool
    assert call.get("use_gate_in_kernel", False) == (beta_scale == 1)
    assert (~engine.pool.isnan().flatten(1).all(1)).sum() == 3


@pytest.mark.parametrize("sizes", [USUAL, OLMO], ids=str)
def test_a_prefix_checkpoint_is_saved_and_resumed(config, sizes):
    engine = Engine(config, sizes)
    requests = [engine.request(length) for length in (140, 70)]
    call = engine.step([(requests[0], 0, 140), (requests[1], 0, 70)])
    assert call["checkpoint_state_indices"].tolist() == [-1, 0, 1]
    for row, position in enumerate((128, 64)):
        assert_close(engine.pool[engine.slot(row, position)], requests[row].expected(position)[1])
    engine.step([(requests[0], 128, 135)])


def test_drafts_give_what_vllms_own_kernel_does(config):
    pool = Engine(config).pool.normal_()
    heads = (oracle.KEY_HEADS, oracle.KEY_HEADS, oracle.VALUE_HEADS)
    given = {x: torch.randn(1, 7, n, oracle.SIZE) for x, n in zip("qkv", heads, strict=True)}
    given |= {x: torch.randn(7, oracle.VALUE_HEADS) for x in "ab"}
    given = {name: x.to(oracle.DTYPE) for name, x in given.items()} | {
        "A_log": oracle.A_LOG,
        "dt_bias": oracle.DT_BIAS,
        "cu_seqlens": torch.tensor([0, 3, 5, 7]).int(),
        "ssm_state_indices": torch.tensor([[1, 2, 3], [6, 5, 4], [0, 0, 0], [0, 0, 0]]).int(),
        "num_accepted_tokens": torch.tensor([2, 3, 1, 1]).int(),
    }
    given = {name: x.to(DEVICE) for name, x in given.items()} | {"use_qk_l2norm_in_kernel": True}
    hooked = gdn.fused_sigmoid_gating_delta_rule_update
    expected, states = hooked.args[0](**given, initial_state=pool.clone())
    with oracle.spy_on("gated_delta_rule_mtp") as steps:
        output, _ = hooked(**given, initial_state=pool)
    steps.assert_called_once()
    assert_close(output[:, :5], expected[:, :5])
    for ours, theirs in zip(pool, states, strict=True):
        assert_close(ours, theirs)


def test_warm_up_reaches_our_kernel_with_every_variant(config):
    engine = Engine(config)
    prefill = gdn_prefill.chunk_gated_delta_rule
    with (
        torch.inference_mode(),
        mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy,
        mock.patch.object(gdn.logger, "warning") as failed,
    ):
        engine.layer._warmup_prefill_kernels(pack([(engine.request(1), 0, 1)])[0], 0)
    failed.assert_not_called()
    assert spy.call_count == 7


def test_the_custom_op_gives_the_right_result(config):
    operator = Engine(config).layer.chunk_gated_delta_rule
    rows = torch.nn.functional.normalize(torch.randn(3, 1, 70, 2, oracle.SIZE), dim=-1)
    q, k, v = rows.to(oracle.DTYPE)
    g, beta, state = -0.01 * torch.rand(1, 70, 2), torch.rand(1, 70, 2), torch.randn(1, 2, *USUAL)
    output, final = operator(*(x.to(DEVICE) for x in (q, k, v, g, beta, state)), True)
    expected = oracle.reference.gated_delta_rule(
        q[0], k[0], v[0], g[0], beta[0], initial_state=state, gate_domain="log"
    )
    assert_close(output[0], expected[0])
    assert_close(final, expected[1])


def test_steps_aside_where_there_is_no_kernel(config, loaded):
    engine = Engine(config, (264, 32))
    assert engine.layer.gdn_prefill_backend == engine.builder.gdn_prefill_backend == "triton"
    with (
        mock.patch.object(gdn, "gather_initial_states", side_effect=LookupError("vLLM's path")),
        pytest.raises(LookupError, match="vLLM's path"),
    ):
        engine.step([(engine.request(9), 0, 9)])
    assert sum("head sizes 264" in line for line in loaded[1]) == 1


@pytest.mark.parametrize("lower_bound", [None, -5.0])
def test_kda_prefill_then_a_mixed_batch_and_decode(config, lower_bound):
    engine = KdaEngine(config, lower_bound)
    first, second, third = (engine.request(60) for _ in range(3))
    engine.step([(first, 0, 30), (second, 0, 21)])
    engine.step([(first, 30, 31), (second, 21, 59), (third, 0, 9)])
    call = engine.step([(first, 31, 32), (second, 59, 60), (third, 9, 10)])
    assert call["null_block_id"] == 0


@pytest.mark.parametrize("lower_bound", [None, -5.0])
def test_kda_drafts_follow_the_accepted_tokens(config, lower_bound):
    engine = KdaEngine(config, lower_bound, drafts=2)
    first, second, third = (engine.request(60) for _ in range(3))
    engine.step([(first, 0, 30), (second, 0, 21)])
    engine.verify([(first, 30, 33), (second, 21, 24)], accepted=[1, 1])
    engine.verify([(first, 32, 35), (second, 24, 26)], accepted=[2, 3], prefills=[(third, 0, 9)])


def test_a_kda_checkpoint_is_saved_and_resumed(config):
    engine = KdaEngine(config)
    requests = [engine.request(length) for length in (140, 70)]
    engine.step([(requests[0], 0, 140), (requests[1], 0, 70)])
    for row, position in enumerate((128, 64)):
        assert_close(engine.pool[engine.slot(row, position)], requests[row].expected(position)[1])
    engine.step([(requests[0], 128, 135)])
