"""Our side of each plugin for KDA, with no engine."""

import sys
from types import SimpleNamespace as Fields
from unittest import mock

import pytest
import torch

from flashinfer_like.integrations import (
    _engine_kda,
    _engine_kda_steps,
    _sglang_kda,
    _vllm_kda,
    support,
)
from flashinfer_like.kda.reference import gated_delta_rule2
from flashinfer_like.reference import relative_error
from harness.targets import on

BF16, HEADS, SIZE, BOUND = torch.bfloat16, 1, 64, -5.0
EVERYWHERE = on("cpu", "model", "cuda")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    support.announce.cache_clear()
    monkeypatch.setattr(_vllm_kda, "_taken", set())
    monkeypatch.setattr(_vllm_kda, "_stepped", set())


class Batch:
    """Three sequences, whose slowest channels remember all of their tokens."""

    def __init__(self, target):
        generator = torch.Generator().manual_seed(0)
        self.offsets = [0, long := target.pick(3000, model=400), long + 70, long + 71]
        rows = torch.randn(1, long + 71, 4, HEADS, SIZE, generator=generator)
        rows = rows.to(target.device, BF16)
        self.rows = (*rows.unbind(2), rows[:, :, 0, :, 0])
        self.states = torch.randn(3, HEADS, SIZE, SIZE, generator=generator).to(target.device)
        self.A_log = torch.zeros(HEADS, device=target.device)
        self.bias = torch.linspace(-12, 0, HEADS * SIZE, device=target.device)
        self.snapshots = torch.full_like(self.states, torch.nan)

    def expected(self, index, tokens):
        start = self.offsets[index]
        q, k, v, g, beta = (x[0, start : start + tokens].cpu() for x in self.rows)
        beta = beta.double().sigmoid()[..., None]
        output, states = gated_delta_rule2(
            q, k, v, g, beta, beta, None, self.states[index, None].cpu(), None, True,
            use_gate_in_kernel=True, A_log=self.A_log.cpu(), dt_bias=self.bias.cpu(),
            lower_bound=BOUND,
        )  # fmt: skip
        return output, states[0]

    def check(self, output, states, snapshot_offsets):
        pairs = [(self.snapshots[i], self.expected(i, n)[1]) for i, n in snapshot_offsets.items()]
        for index, state in enumerate(states):
            start, end = self.offsets[index : index + 2]
            pairs += zip(
                (output[0, start:end], state), self.expected(index, end - start), strict=True
            )
        assert max(relative_error(found.cpu(), right) for found, right in pairs) < 1e-2


def plan_in_sglang(kernel, metadata, lengths):
    """The first sequence is tracked in its sixth chunk, and the second in its first."""
    backend = mock.Mock(forward_metadata=metadata, **{"kernel_dispatcher.extend_kernel": kernel})
    batch = Fields(
        forward_mode=Fields(is_extend=lambda: True, is_target_verify=lambda: False),
        extend_seq_lens_cpu=lengths,
        extend_prefix_lens_cpu=[0, 128, 0],
        mamba_track_seqlens_cpu=[321, 130, -1],
        mamba_prefill_track_mask_cpu=[True, True, False],
    )
    _sglang_kda.after_planning_batch(None, backend, batch)


@EVERYWHERE
@pytest.mark.parametrize(("checked", "planned"), [("", True), ("1", False)])
def test_sglangs_call(target, checked, planned, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", checked)
    batch, slots = Batch(target), [3, 0, 2]
    pool = batch.states.new_zeros(4, 2, HEADS, SIZE, SIZE)[:, 0]
    pool[slots] = batch.states
    kernel = _sglang_kda.FlashInferLikeKDAKernel(None, False)
    lengths, chunks = [batch.offsets[1], 70, 1], target.tensor([5, 0, -1])
    metadata = Fields(track_chunk_idx=chunks, track_ssm_h_src=chunks[:2])
    if planned:
        plan_in_sglang(kernel, metadata, lengths)
        monkeypatch.delattr(_engine_kda, "snapshot_tables")  # No layer builds them again.
    output, _ = kernel.extend(
        *batch.rows,
        ssm_states=pool,
        cache_indices=target.tensor(slots),
        query_start_loc=target.tensor(batch.offsets),
        A_log=batch.A_log.view(1, 1, -1, 1),
        dt_bias=batch.bias,
        lower_bound=BOUND,
        beta_is_raw=True,
        extend_seq_lens_cpu=lengths,
        forward_metadata=metadata,
        return_intermediate_states=True,
        track_state=batch.snapshots,
        track_chunk_idx=chunks,
    )
    batch.check(output, pool[slots], {0: 320})
    assert torch.equal(batch.snapshots[1], batch.states[1]) and not pool[1].any()
    assert batch.snapshots[2].isnan().all()


@EVERYWHERE
def test_vllms_call(target):
    batch = Batch(target)
    _vllm_kda._taken.add((BF16, SIZE))
    given = dict(zip(("q", "k", "v", "raw_g", "raw_beta"), batch.rows, strict=True))
    output, states = _vllm_kda._prefill(
        None,
        **given,
        A_log=batch.A_log,
        g_bias=batch.bias,
        lower_bound=BOUND,
        initial_state=batch.states,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=target.tensor(batch.offsets),
        checkpoint_state=batch.snapshots,
        checkpoint_offsets=target.tensor([128, 64, 0]),
    )
    batch.check(output, states, {0: 128, 1: 64})
    assert batch.snapshots[2].isnan().all()


def test_vllms_layers_share_the_tables_of_a_batch():
    snapshots, offsets = torch.zeros(2), torch.tensor([64, 0, 0])
    first, second = (_vllm_kda._checkpointing(snapshots, offsets) for _ in range(2))
    assert first["prefix_lens"] is second["prefix_lens"]
    later = _vllm_kda._checkpointing(snapshots, torch.tensor([0, 128]))
    assert (first["prefix_lens"] - later["prefix_lens"]).tolist() == [-64, 128]
    del offsets
    assert not _vllm_kda._tables_by_offsets


def vllm_kernels(theirs, monkeypatch):
    names = "chunk_kda_with_fused_gate", "fused_recurrent_kda", "fused_recurrent_kda_packed_decode"
    module = Fields(**dict.fromkeys(names, theirs))
    monkeypatch.setitem(sys.modules, _vllm_kda._KERNEL_MODULE, module)
    return module


@pytest.mark.parametrize(
    ("card", "size", "stepped"), [((9, 0), 128, True), ((9, 0), 64, False), ((8, 0), 128, False)]
)
def test_vllms_steps_are_taken_where_gdns_are(card, size, stepped, monkeypatch):
    module = vllm_kernels(lambda **_: "theirs", monkeypatch)
    monkeypatch.setattr(_engine_kda_steps, "card_of", lambda _: card)
    for name in "decode", "verify":
        monkeypatch.setattr(_engine_kda_steps, f"vllm_{name}", mock.Mock(return_value=name))
    _vllm_kda._choose(torch.device("cpu"), BF16, size)
    rows, pool = torch.zeros(1, dtype=BF16), torch.zeros(1, 1, size, size)
    found = [
        module.fused_recurrent_kda_packed_decode(mixed_qkv=rows, initial_state=pool),
        module.fused_recurrent_kda(q=rows, initial_state=pool),
    ]
    assert found == (["decode", "verify"] if stepped else ["theirs"] * 2)


def test_vllm_keeps_a_model_that_we_have_no_kernel_for(monkeypatch, caplog):
    theirs = mock.Mock()
    module = vllm_kernels(theirs, monkeypatch)
    _vllm_kda._choose(torch.device("cpu"), BF16, 264)
    assert module.chunk_kda_with_fused_gate is theirs and "leaves KDA prefill" in caplog.text
    for _ in range(2):
        _vllm_kda._choose(torch.device("cpu"), BF16, SIZE)
    assert module.chunk_kda_with_fused_gate.args == (theirs,)
    q = torch.zeros(1, 1, 1, 264, dtype=BF16)
    assert module.chunk_kda_with_fused_gate(q=q, output_final_state=True) is theirs.return_value


def sglang_backend(chunk=64, dtype=torch.float32, arena=False):
    cache = Fields(temporal=torch.zeros(1, 2, 1, SIZE, SIZE, dtype=dtype))
    return Fields(
        state_pool=Fields(mamba_cache=cache, verify_scratch_by_request_unit=arena),
        _model_runner=Fields(dtype=BF16),
        mamba_chunk_size=chunk,
    )


@pytest.mark.parametrize(
    ("card", "options", "hooked"),
    [
        ("cpu", {}, {"packed_decode", "target_verify"}),
        ("cpu", {"dtype": BF16}, {"target_verify"}),
        ("cpu", {"arena": True}, {"packed_decode"}),
        ((8, 0), {}, set()),
    ],
)
def test_which_of_sglangs_steps_are_taken(card, options, hooked, monkeypatch):
    monkeypatch.setitem(sys.modules, _sglang_kda.BACKEND_MODULE, mock.Mock())
    monkeypatch.setattr(_engine_kda_steps, "card_of", lambda _: card)
    triton = Fields(packed_decode=print, target_verify=print)
    dispatcher = Fields(extend_kernel=triton, triton_kernel=triton)
    _sglang_kda.after_choosing_kernels(dispatcher, sglang_backend(**options), None)
    assert isinstance(dispatcher.extend_kernel, _sglang_kda.FlashInferLikeKDAKernel)
    assert {name for name, step in vars(triton).items() if step is not print} == hooked


@pytest.mark.parametrize(
    ("chosen", "chunk", "reason"), [("flashkda", 64, "only its Triton"), ("triton", 128, "is 128")]
)
def test_sglang_keeps_its_kernel_and_says_why(chosen, chunk, reason, caplog):
    dispatcher = Fields(extend_kernel=chosen, triton_kernel="triton")
    _sglang_kda.after_choosing_kernels(dispatcher, sglang_backend(chunk), None)
    assert dispatcher.extend_kernel is chosen and reason in caplog.text
