"""Our side of each plugin, with no engine: its decisions, and an engine's tensor layouts."""

import logging
import sys
from types import ModuleType
from types import SimpleNamespace as Fields
from unittest import mock

import pytest
import torch

from flashinfer_like import reference
from flashinfer_like.integrations import _engine_steps, sglang, support, vllm
from harness import decode, steps
from harness.targets import on

BF16, FORCE = torch.bfloat16, "FLASHINFER_LIKE_FORCE_PLUGINS"
BLACKWELL = [(10, 0), (10, 3), (12, 0)]


@pytest.fixture(autouse=True)
def fresh(monkeypatch, caplog):
    support.announce.cache_clear()
    monkeypatch.setattr(vllm, "_taken", set())
    monkeypatch.setattr(vllm, "_stepped", set())
    monkeypatch.delenv(FORCE, raising=False)
    caplog.set_level(logging.INFO)


def vllm_route(card, theirs, sizes=(128, 128), requested="auto", dtype=BF16):
    model = Fields(linear_key_head_dim=sizes[0], linear_value_head_dim=sizes[1]) if sizes else None
    config = Fields(model_config=Fields(dtype=dtype, hf_text_config=model))
    capability = card and Fields(major=card[0], minor=card[1])
    platform = Fields(is_cuda=lambda: bool(card), get_device_capability=lambda: capability)
    # The layer asks, and so does the metadata builder.
    first, second = (vllm._choose(lambda _: (requested, theirs), platform, config) for _ in "12")
    assert first == second and first[0] == requested
    return first[1]


@pytest.mark.parametrize(
    ("card", "theirs", "sizes"),
    [
        ((9, 0), "flashinfer", (128, 128)),
        ((9, 0), "triton", (96, 192)),
        ((8, 0), "triton", (128, 128)),
        ((8, 9), "triton", (128, 128)),
    ],
)
def test_vllm_takes_over(card, theirs, sizes, caplog):
    assert vllm_route(card, theirs, sizes) == "flashinfer"
    assert vllm._taken == {(BF16, *sizes)}
    assert bool(vllm._stepped) == (theirs == "flashinfer")
    assert caplog.messages == [
        f"flashinfer_like runs GDN prefill in place of vLLM's {theirs} backend"
    ]


@pytest.mark.parametrize(
    ("card", "theirs", "options", "reason"),
    [
        *((card, "flashinfer", {}, FORCE) for card in BLACKWELL),
        ((7, 5), "triton", {}, "sm_75"),
        ((8, 0), "triton", {"dtype": torch.float32}, "fp32"),
        ((8, 0), "triton", {"sizes": (24, 24)}, "head sizes 24"),
        ((9, 0), "triton", {"sizes": None}, "no GDN layer"),
        ((9, 0), "triton", {"requested": "triton"}, "--gdn-prefill-backend is triton"),
        (None, "triton", {}, "CUDA platform"),
    ],
)
def test_vllm_steps_aside_and_says_why(card, theirs, options, reason, caplog):
    assert vllm_route(card, theirs, **options) == theirs
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and reason in record.getMessage()
    q, original = torch.zeros(1, 1, 1, 128, dtype=BF16), mock.Mock()
    assert vllm._prefill_rows(original, q, q, q, q, q) is original.return_value
    assert vllm._prefill_in_pool(None, None, original, q, q, q, q, q, None) is original.return_value


def sglang_kernel(card, monkeypatch):
    module = ModuleType(sglang._BACKEND_MODULE)
    module.get_exec = lambda: Fields(deterministic=Fields(enable_deterministic_inference=False))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(sglang, "card_of", lambda _: card)
    backend = Fields(
        state_pool=Fields(mamba_cache=Fields(temporal=torch.zeros(1, 2, 1, 32, 32))),
        _model_runner=Fields(dtype=BF16),
        enable_mis=False,
    )
    dispatcher = Fields(extend_kernel=None)
    sglang._after_choosing_kernels(dispatcher, backend, None)
    return dispatcher.extend_kernel


@pytest.mark.parametrize("card", BLACKWELL)
def test_blackwell_is_taken_only_by_force(card, monkeypatch, caplog):
    assert sglang_kernel(card, monkeypatch) is sglang_kernel(card, monkeypatch) is None
    (message,) = caplog.messages
    assert "Blackwell" in message and FORCE in message
    monkeypatch.setenv(FORCE, "yes")
    assert isinstance(sglang_kernel(card, monkeypatch), sglang.FlashInferLikeGDNKernel)
    assert vllm_route(card, "flashinfer") == "flashinfer" and vllm._taken


class Batch:
    """Two sequences from fused projections, and a pool whose slots are padded."""

    def __init__(self, target, sizes, pool_dtype):
        self.sizes, self.widths = sizes, [sizes[0], sizes[0], 2 * sizes[1]]
        self.mixed = target.normal(153, sum(self.widths), dtype=BF16)[3:]  # after three decodes
        self.b, self.a = target.normal(153, 4, dtype=BF16)[3:].chunk(2, dim=1)
        self.A_log = target.tensor([-7.0, -3.0], torch.float32)
        self.dt_bias = target.tensor([0.5, -0.5], BF16)
        self.offsets, self.slots = target.tensor([0, 140, 150]), target.tensor([3, 1])
        self.pool = target.normal(5, 2, 2, *sizes[::-1], dtype=pool_dtype)[:, 0]
        self.before = self.pool.clone()
        self.output = target.blank(150, 2, sizes[1], dtype=BF16)

    def qkv(self):
        parts = zip(self.mixed.split(self.widths, dim=1), (1, 1, 2), strict=True)
        return [x.unflatten(1, (heads, -1)) for x, heads in parts]

    def expected(self, start, end, state):
        return reference.gated_delta_rule(
            *(x[start:end] for x in (*self.qkv(), self.a, self.b)),
            initial_state=None if state is None else state[None],
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=self.A_log,
            dt_bias=self.dt_bias,
            beta_is_logit=True,
        )

    def check(self, checkpoint, second_state):
        first, second = self.expected(0, 140, self.before[3]), self.expected(140, 150, second_state)
        actual = (self.output[:140], self.pool[3:4], self.output[140:], self.pool[1:2], checkpoint)
        expected = (*first, *second, self.expected(0, 128, self.before[3])[1])
        for ours, right in zip(actual, expected, strict=True):
            assert reference.relative_error(ours, right) < 1e-2
        assert torch.equal(self.pool[::2], self.before[::2])


LAYOUTS = pytest.mark.parametrize(
    ("sizes", "pool_dtype"), [((128, 128), torch.float32), ((96, 192), BF16)], ids=["qwen", "olmo"]
)


@on("cpu", "cuda")
@LAYOUTS
def test_vllms_layouts(target, sizes, pool_dtype):
    batch = Batch(target, sizes, pool_dtype)
    vllm._taken.add((BF16, *sizes))
    batch.pool[1] = torch.nan
    rows = target.blank(3, 2, *sizes[::-1])
    module = mock.Mock(**{"envs.VLLM_BATCH_INVARIANT": False})
    module.current_workspace_manager().get_simultaneous.return_value = (rows,)
    layer = mock.Mock(A_log=batch.A_log, dt_bias=batch.dt_bias)
    plan = target.tensor([0, 2, 2, -1, 0], torch.int64)
    metadata = mock.Mock(
        prefill_query_start_loc=batch.offsets,
        prefill_state_indices=batch.slots,
        prefill_has_initial_state=target.tensor([True, False], torch.bool),
        flashinfer_checkpoint_plan=Fields(
            num_checkpoints=1, every_n_tokens=64, cu_starts=plan[:3], slots=plan[3:], rows=None
        ),
    )
    geometry = {"num_k_heads": 1, "head_k_dim": sizes[0], "head_v_dim": sizes[1]}
    options = {"apply_l2norm": True, "output_g_exp": True, "beta_scale": 1.0}
    parts = vllm._prepare(None, conv_output=batch.mixed, a=batch.a, b=batch.b, **geometry | options)
    buffers = {"ssm_state": batch.pool, "conv_state": None, "conv_input": None}
    _, states = vllm._prefill_in_pool(
        layer, module, None, *(x.unsqueeze(0) for x in parts), metadata,
        output=batch.output, **buffers,
    )  # fmt: skip
    assert states is None
    batch.check(layer._checkpoint_exporter.export.call_args.kwargs["recurrent_checkpoint"], None)


@on("cpu", "cuda")
@LAYOUTS
def test_sglangs_layouts(target, sizes, pool_dtype):
    batch = Batch(target, sizes, pool_dtype)
    assert support.why_no_kernel(support.card_of(batch.pool.device), BF16, *sizes) is None
    *_, saved = sglang.FlashInferLikeGDNKernel(batch_invariant=False).extend(
        *(x[None] for x in batch.qkv()),
        None,
        None,
        a=batch.a,
        b=batch.b,
        A_log=batch.A_log,
        dt_bias=batch.dt_bias,
        ssm_states=batch.pool,
        cache_indices=target.tensor([3, 1, -1]),
        query_start_loc=target.tensor([0, 140, 150, 150]),
        output=batch.output[None],
        state_checkpoint_cu_starts=target.tensor([0, 2, 2, 2], torch.int64),
        num_state_checkpoints=2,
        state_checkpoint_every_n_tokens=64,
        prefill_metadata=sglang._Batch(140, target.tensor([-1, 1], torch.int64)),
    )
    batch.check(saved[0, 1:], batch.before[1])


def as_projected(call):
    """What both engines pass: the gates have no axis for the batch."""
    given = {name: call[name] for name in ("q", "k", "v", "A_log", "dt_bias")}
    return given | {name: call[name][0] for name in "ab"}


@on("cpu", "cuda")
@pytest.mark.parametrize("drafts", [False, True])
def test_vllms_steps(target, drafts):
    """Its tables have more rows than there are sequences, and slot 0 is padding."""
    table = target.tensor([[3, 4], [0, 0], [1, 2], [0, 0]])[:, : 1 + drafts]
    accepted = target.tensor([2, 1, 1, 1]) if drafts else None
    call = steps.ragged(target, [1 + drafts] * 3, 5) | {"output": None, "null_block_id": 0}
    call |= {"initial_state_indices": None, "ssm_state_indices": table}
    given = as_projected(call) | {name: call[name] for name in ("initial_state", "cu_seqlens")}
    given |= {"ssm_state_indices": table.squeeze(1), "num_accepted_tokens": accepted}
    given |= {"use_qk_l2norm_in_kernel": True, "inplace_final_state": True, "beta_scale": 1.0}
    call["num_accepted_tokens"] = accepted
    steps.verify(call, lambda: _engine_steps.vllm_update(None, **given))
    assert _engine_steps.vllm_update(lambda **_: "theirs", **given | {"beta_scale": 2}) == "theirs"


@on("cpu", "cuda")
def test_sglangs_decode(target):
    call = decode.step(target, (2, -1, 0)) | {"output": None}
    mixed = torch.cat([call[name].flatten(1) for name in "qkv"], 1)
    packed = (mixed, call["a"][:, 0], call["b"][:, 0])
    given = {"A_log": call["A_log"], "dt_bias": call["dt_bias"], "scale": 128**-0.5}
    given |= {"ssm_states": call["initial_state"], "cache_indices": call["initial_state_indices"]}

    def run():
        output = _engine_steps.sglang_decode(None, *packed, **given, replayssm_d=None)
        return output.transpose(0, 1), call["initial_state"]

    decode.verify(call, run)
    assert _engine_steps.sglang_decode(lambda *_, **__: 7, *packed, **given, replayssm_d=mixed) == 7


@on("cpu", "cuda")
def test_sglangs_verification(target):
    call = steps.with_buffer(target, steps.ragged(target, [3, 3]), 3, rows=3) | {
        "output": None,
        "disable_state_update": True,
        "intermediate_state_indices": target.tensor([2, 0, 1]),
        "verify_parents": target.tensor([[0, 0, 0], [0, 0, 1]]),
    }
    given = as_projected(call) | {x: call[x] for x in (steps.BUFFER, "intermediate_state_indices")}
    given |= {"ssm_states": call["initial_state"], "cache_indices": call["initial_state_indices"]}
    given |= {
        "query_start_loc": call["cu_seqlens"],
        "retrieve_parent_token": call["verify_parents"],
    }
    steps.verify(call, lambda: (_engine_steps.sglang_verify(None, **given), call["initial_state"]))
    for other in {"arena_scratch_rows": True}, {steps.BUFFER: None, "u_states_buffer": call["v"]}:
        assert _engine_steps.sglang_verify(lambda **_: "theirs", **given | other) == "theirs"
