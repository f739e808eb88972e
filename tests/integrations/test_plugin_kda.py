"""Our side of each plugin for KDA, with no engine."""

import sys
from types import SimpleNamespace as Fields
from unittest import mock

import pytest
import torch

from flashinfer_like.integrations import _sglang_kda, _vllm_kda, support
from flashinfer_like.kda.reference import gated_delta_rule2
from flashinfer_like.reference import relative_error
from harness.targets import on

BF16, HEADS, SIZE, BOUND = torch.bfloat16, 1, 64, -5.0
EVERYWHERE = on("cpu", "model", "cuda")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    support.announce.cache_clear()
    monkeypatch.setattr(_vllm_kda, "_taken", set())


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


@EVERYWHERE
@pytest.mark.parametrize("checked", ["", "1"])
def test_sglangs_call(target, checked, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", checked)
    batch, slots = Batch(target), [3, 0, 2]
    pool = batch.states.new_zeros(4, 2, HEADS, SIZE, SIZE)[:, 0]
    pool[slots] = batch.states
    output, _ = _sglang_kda.FlashInferLikeKDAKernel(None, False).extend(
        *batch.rows,
        ssm_states=pool,
        cache_indices=target.tensor(slots),
        query_start_loc=target.tensor(batch.offsets),
        A_log=batch.A_log.view(1, 1, -1, 1),
        dt_bias=batch.bias,
        lower_bound=BOUND,
        beta_is_raw=True,
        extend_seq_lens_cpu=[batch.offsets[1], 70, 1],
        return_intermediate_states=True,
        track_state=batch.snapshots,
        track_chunk_idx=target.tensor([5, 0, -1]),
    )
    batch.check(output, pool[slots], {0: 320})
    assert torch.equal(batch.snapshots[1], batch.states[1]) and not pool[1].any()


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


def test_vllm_keeps_a_model_that_we_have_no_kernel_for(monkeypatch, caplog):
    theirs = mock.Mock()
    module = Fields(chunk_kda_with_fused_gate=theirs)
    monkeypatch.setitem(sys.modules, _vllm_kda._KERNEL_MODULE, module)
    _vllm_kda._choose(torch.device("cpu"), BF16, 264)
    assert module.chunk_kda_with_fused_gate is theirs and "leaves KDA prefill" in caplog.text
    for _ in range(2):
        _vllm_kda._choose(torch.device("cpu"), BF16, SIZE)
    assert module.chunk_kda_with_fused_gate.args == (theirs,)
    q = torch.zeros(1, 1, 1, 264, dtype=BF16)
    assert module.chunk_kda_with_fused_gate(q=q, output_final_state=True) is theirs.return_value


@pytest.mark.parametrize(
    ("chosen", "chunk", "reason"), [("flashkda", 64, "only its Triton"), ("triton", 128, "is 128")]
)
def test_sglang_keeps_its_kernel_and_says_why(chosen, chunk, reason, caplog):
    backend = Fields(
        state_pool=Fields(mamba_cache=Fields(temporal=torch.zeros(1, 2, 1, SIZE, SIZE))),
        _model_runner=Fields(dtype=BF16),
        mamba_chunk_size=chunk,
    )
    dispatcher = Fields(extend_kernel=chosen, triton_kernel="triton")
    _sglang_kda.after_choosing_kernels(dispatcher, backend, None)
    assert dispatcher.extend_kernel is chosen and reason in caplog.text
