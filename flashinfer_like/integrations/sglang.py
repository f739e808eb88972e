"""The SGLang plugin: our prefill as its GDN backend's extend kernel, and our decode and drafts."""

import importlib
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import _engine_calls, _engine_steps, _sglang_kda
from flashinfer_like.integrations.plugins import logger_for
from flashinfer_like.integrations.support import announce, card_of, takes_steps, why_not_in_engine
from flashinfer_like.warming import warmup

_BACKEND_MODULE = "sglang.srt.layers.attention.linear.gdn_backend"

_logger = logger_for("sglang")


class _Batch(NamedTuple):
    """What all the layers of one forward pass share."""

    max_seqlen: int | None
    checkpoint_rows: Tensor | None


class FlashInferLikeGDNKernel:
    """The extend half of SGLang's `LinearAttnKernelBase`."""

    defers_prefill_gates = True
    extend_honors_slot_pitch = True
    supports_track_state_snapshot = False
    uses_state_checkpoints = True
    wants_int64_query_start_loc = False

    def __init__(self, batch_invariant: bool) -> None:
        self._batch_invariant = batch_invariant

    def extend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        g: None,
        beta: None,
        *,
        a: Tensor,
        b: Tensor,
        A_log: Tensor,
        dt_bias: Tensor,
        ssm_states: Tensor,
        cache_indices: Tensor,
        query_start_loc: Tensor,
        output: Tensor | None = None,
        state_checkpoint_cu_starts: Tensor | None = None,
        num_state_checkpoints: int = 0,
        state_checkpoint_every_n_tokens: int = 0,
        prefill_metadata: _Batch | None = None,
        **for_other_kernels: object,
    ) -> tuple[Tensor, None, Tensor | None]:
        """Update the pool in place. Returns the output, None and the checkpoints."""
        batch = prefill_metadata or _Batch(None, None)
        saved, checkpointing = None, dict[str, Any]()
        if num_state_checkpoints:
            saved = ssm_states.new_empty(1, num_state_checkpoints, *ssm_states.shape[1:])
            checkpointing = {
                "state_checkpoints": saved[0],
                "checkpoint_cu_starts": state_checkpoint_cu_starts,
                "checkpoint_every_n_tokens": state_checkpoint_every_n_tokens,
                "checkpoint_state_indices": batch.checkpoint_rows,
            }
        output = v.new_empty(v.shape) if output is None else output
        gdn_prefill.chunk_gated_delta_rule(
            *(q[0], k[0], v[0], a, b),
            output=output[0],
            cu_seqlens=query_start_loc,
            max_seqlen=batch.max_seqlen,
            initial_state=ssm_states,
            output_state=ssm_states,
            state_indices=cache_indices,
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=A_log,
            dt_bias=dt_bias,
            beta_is_logit=True,
            batch_invariant=self._batch_invariant,
            **checkpointing,
        )
        return output, None, saved


def install() -> None:
    """Register the hooks. `plugins.register_sglang` calls this once in a process."""
    registry = importlib.import_module("sglang.srt.plugins.hook_registry").HookRegistry
    backend = f"{_BACKEND_MODULE}.GDNAttnBackend"
    # The dispatcher's constructor sees no head size, and the engine lays out its checkpoints for
    # the kernel that it holds, so the choice cannot wait for the first call either.
    registry.register(f"{backend}._create_kernel_dispatcher", _after_choosing_kernels)
    registry.register(f"{backend}.init_forward_metadata", _after_planning_batch)
    backend = f"{_sglang_kda.BACKEND_MODULE}.KDAAttnBackend"
    registry.register(f"{backend}._create_kernel_dispatcher", _sglang_kda.after_choosing_kernels)
    registry.register(f"{backend}.init_forward_metadata", _sglang_kda.after_planning_batch)


def _after_choosing_kernels(dispatcher: Any, backend: Any, backends: Any) -> None:
    pool, dtype = backend.state_pool.mamba_cache.temporal, backend._model_runner.dtype
    value_dim, key_dim = pool.shape[-2:]
    reason = why_not_in_engine(card_of(pool.device), dtype, key_dim, value_dim)
    if backend.enable_mis:
        reason = "multi-item scoring needs the Triton kernel"
    announce(_logger, f"SGLang's {type(dispatcher.extend_kernel).__name__}", reason)
    if reason is not None:
        return
    # Compile now, so that no request waits for it and no graph capture meets it.
    key, value = (pool.new_zeros(1, 1, size, dtype=dtype) for size in (key_dim, value_dim))
    gdn_prefill.prepare_gdn_prefill(key, key, value)
    settings = importlib.import_module(_BACKEND_MODULE).get_exec()
    dispatcher.extend_kernel = FlashInferLikeGDNKernel(
        batch_invariant=settings.deterministic.enable_deterministic_inference
    )
    # This one instance serves every step for which SGLang chose Triton. With options of its own,
    # it rounds beta on purpose.
    triton = getattr(dispatcher, "tree_verify_kernel", None)
    plain = getattr(triton, "_recurrent_kwargs", None) == {}
    if triton and plain and takes_steps(card_of(pool.device), key_dim, value_dim):
        decodes = _engine_calls.takes_sglang_decode(pool)
        warmup(pool.device, dtype, key_dim=key_dim, value_dim=value_dim, decode=decodes, steps=True)
        if decodes:
            triton.packed_decode = partial(_engine_steps.sglang_decode, triton.packed_decode)
        triton.target_verify = partial(_engine_steps.sglang_verify, triton.target_verify)


def _after_planning_batch(_: None, backend: Any, forward_batch: Any) -> None:
    ours = isinstance(backend.kernel_dispatcher.extend_kernel, FlashInferLikeGDNKernel)
    mode = forward_batch.forward_mode
    if not ours or not mode.is_extend() or mode.is_target_verify():
        return
    # Despite its name, this flag is what makes any extend split q, k and v without a copy.
    # The engine resets it for each batch.
    backend._use_strided_target_verify_qkv = True
    metadata, rows = backend.forward_metadata, None
    if metadata.num_state_checkpoints:
        # The engine numbers a state for every chunk, and reads at most one for each request.
        wanted = metadata.track_ssm_h_src
        rows = torch.full((metadata.num_state_checkpoints,), -1, device=wanted.device)
        rows[wanted] = wanted
    longest = _engine_calls.longest(forward_batch.extend_seq_lens_cpu)
    backend.kernel_prefill_metadata = _Batch(longest, rows)
