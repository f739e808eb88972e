"""The plugin inside the released vLLM: its loader, metadata builder and GDN layer, on the CPU."""

import importlib
import logging
import os
from itertools import accumulate
from unittest import mock

import pytest
import torch

from flashinfer_like import gdn_prefill
from integrations.released import layer as oracle
from integrations.released.layer import Request, assert_close, assert_right, pack

oracle.require("vllm")
os.environ["VLLM_TARGET_DEVICE"] = "cpu"
gdn = importlib.import_module("vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn")

BLOCK, COLUMNS, SLOTS = 64, 4, 16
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
    from vllm import config, distributed
    from vllm.v1.worker.workspace import init_workspace_manager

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
            str(folder), skip_tokenizer_init=True, dtype="float32", max_model_len=BLOCK * COLUMNS
        )
    )
    cache = chosen.cache_config
    cache.enable_prefix_caching = True
    cache.mamba_block_size = cache.hash_block_size = cache.cache_hit_alignment_tokens = BLOCK
    on_hopper = mock.patch.object(
        gdn, "_resolve_gdn_prefill_backend", return_value=("auto", "flashinfer")
    )
    with on_hopper, config.set_current_vllm_config(chosen):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel()
        init_workspace_manager(torch.device("cpu"))
        yield chosen


class Engine:
    """Plays the model runner. Request i owns the blocks in row i of the table."""

    def __init__(self, config):
        from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
        from vllm.v1.kv_cache_interface import MambaSpec

        torch.manual_seed(0)
        self.config = config
        config.compilation_config.static_forward_context.clear()
        self.layer = gdn.QwenGatedDeltaNetAttention(config.model_config.hf_config, config, PREFIX)
        self.layer.A_log.data, self.layer.dt_bias.data = oracle.A_LOG, oracle.DT_BIAS
        self.weights = self.layer.conv1d.weight.data.normal_()[:, 0]
        conv_shape, state_shape = self.layer.get_state_shape()
        # Slots are padded, and hold rubbish until they are written.
        self.pool = torch.full((SLOTS, 2, *state_shape), torch.nan)[:, 0]
        self.layer.kv_cache = (torch.zeros(SLOTS, *conv_shape), self.pool)
        self.table = torch.arange(1, 1 + 3 * COLUMNS, dtype=torch.int32).view(3, COLUMNS)
        spec = MambaSpec(
            block_size=BLOCK, shapes=(conv_shape, state_shape), dtypes=self.layer.get_state_dtype()
        )
        self.builder = GDNAttentionMetadataBuilder(spec, [PREFIX], config, torch.device("cpu"))

    def slot(self, row, tokens):
        return self.table[row, (tokens - 1) // BLOCK]

    def step(self, pieces):
        """Run and check a batch of (request, start, end). Returns our call's keywords."""
        from vllm.forward_context import set_forward_context
        from vllm.v1.attention.backend import CommonAttentionMetadata

        for row, (_, start, end) in enumerate(pieces):
            for cache in self.layer.kv_cache if start else ():
                cache[self.slot(row, end)] = cache[self.slot(row, start)].clone()
        lengths = [end - start for _, start, end in pieces]
        offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
        ends = torch.tensor([end for *_, end in pieces], dtype=torch.int32)
        common = CommonAttentionMetadata(
            query_start_loc=offsets,
            query_start_loc_cpu=offsets,
            seq_lens=ends,
            seq_lens_cpu_upper_bound=ends,
            num_reqs=len(pieces),
            num_actual_tokens=sum(lengths),
            max_query_len=max(lengths),
            max_seq_len=int(ends.max()),
            block_table_tensor=self.table[: len(pieces)],
            slot_mapping=torch.zeros(sum(lengths), dtype=torch.int64),
        )
        qkv, a, b = pack(pieces)
        output = torch.full((len(qkv), oracle.VALUE_HEADS, oracle.SIZE), torch.nan)
        prefill = gdn_prefill.chunk_gated_delta_rule
        with (
            torch.inference_mode(),
            set_forward_context({PREFIX: self.builder.build(0, common)}, self.config),
            mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy,
        ):
            self.layer._forward_core(qkv, b, a, output)
        slots = [self.slot(row, end) for row, (*_, end) in enumerate(pieces)]
        assert_right(pieces, output, [self.pool[slot] for slot in slots])
        spy.assert_called_once()
        return spy.call_args.kwargs


def test_loads_by_entry_point_only_when_asked_and_only_once(loaded, config):
    (original, unasked, asked, again), lines = loaded
    assert unasked is original and asked is not original and again is asked
    engine = Engine(config)
    engine.step([(Request(9, engine.weights), 0, 9)])
    assert sum("flashinfer_like runs" in line for line in lines) == 1


@pytest.mark.parametrize("beta_scale", [1, 2])
def test_prefill_then_a_mixed_batch(config, beta_scale):
    engine = Engine(config)
    engine.layer.beta_scale = beta_scale
    first, second, third = (Request(60, engine.weights, beta_scale=beta_scale) for _ in range(3))
    engine.step([(first, 0, 30), (second, 0, 21)])
    # The first request now decodes, so vLLM's own kernel reads the state that ours wrote.
    call = engine.step([(first, 30, 31), (second, 21, 60), (third, 0, 9)])
    assert call["initial_state"] is call["output_state"] is engine.pool
    assert call.get("use_gate_in_kernel", False) == (beta_scale == 1)
    assert (~engine.pool.isnan().flatten(1).all(1)).sum() == 3


def test_a_prefix_checkpoint_is_saved_and_resumed(config):
    engine = Engine(config)
    requests = [Request(length, engine.weights) for length in (140, 70)]
    call = engine.step([(requests[0], 0, 140), (requests[1], 0, 70)])
    assert call["checkpoint_state_indices"].tolist() == [-1, 0, 1]
    for row, position in enumerate((128, 64)):
        assert_close(engine.pool[engine.slot(row, position)], requests[row].expected(position)[1])
    engine.step([(requests[0], 128, 135)])


def test_warm_up_reaches_our_kernel_with_every_variant(config):
    engine = Engine(config)
    prefill = gdn_prefill.chunk_gated_delta_rule
    with (
        torch.inference_mode(),
        mock.patch.object(gdn_prefill, "chunk_gated_delta_rule", wraps=prefill) as spy,
        mock.patch.object(torch.accelerator, "empty_cache"),
        mock.patch.object(gdn.logger, "warning") as failed,
    ):
        engine.layer._warmup_prefill_kernels(torch.zeros(1, sum(oracle.WIDTHS)), 0)
    failed.assert_not_called()
    assert spy.call_count == 7


def test_the_custom_op_gives_the_right_result(config):
    torch.manual_seed(0)
    q, k, v = torch.nn.functional.normalize(torch.randn(3, 1, 70, 2, 32), dim=-1)
    g, beta, state = -0.01 * torch.rand(1, 70, 2), torch.rand(1, 70, 2), torch.randn(1, 2, 32, 32)
    output, final = gdn.ChunkGatedDeltaRule()(q, k, v, g, beta, state, True)
    expected = oracle.reference.gated_delta_rule(
        q[0], k[0], v[0], g[0], beta[0], initial_state=state, gate_domain="log"
    )
    assert_close(output[0], expected[0])
    assert_close(final, expected[1])


def test_steps_aside_where_there_is_no_kernel(config, loaded):
    engine = Engine(config)
    request = Request(9, engine.weights)
    with (
        mock.patch("flashinfer_like.integrations.vllm.why_no_kernel", return_value="other card"),
        mock.patch.object(gdn, "gather_initial_states", side_effect=LookupError("vLLM's path")),
        pytest.raises(LookupError, match="vLLM's path"),
    ):
        engine.step([(request, 0, 9)])
    assert sum("other card" in line for line in loaded[1]) == 1
