"""Our prefill as the extend kernel of SGLang's KDA backend, and our decode and drafts."""

import importlib
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from flashinfer_like.dispatch import CHUNK
from flashinfer_like.integrations import _engine_calls, _engine_kda, _engine_kda_steps
from flashinfer_like.integrations.plugins import logger_for
from flashinfer_like.integrations.support import card_of, why_not_in_engine

BACKEND_MODULE = "sglang.srt.layers.attention.linear.kda_backend"


class _Batch(NamedTuple):
    """What all the layers of one forward pass share."""

    max_seqlen: int | None
    snapshot_tables: dict[str, Any]
    # The sequences whose snapshot is their initial state, which the kernel does not save.
    tracked_at_start: Tensor | None


def _plan(lengths: Iterable[int] | None, chunks: Tensor | None, may_start: bool = True) -> _Batch:
    """`chunks` names each sequence's tracked chunk. Looking for chunk 0 in it synchronises."""
    longest = _engine_calls.longest(lengths)
    if chunks is None:
        return _Batch(longest, {}, None)
    rows = (chunks == 0).nonzero()[:, 0] if may_start else None
    tables = _engine_kda.snapshot_tables(chunks * CHUNK)
    return _Batch(longest, tables, rows if rows is not None and len(rows) else None)


class FlashInferLikeKDAKernel:
    """The extend half of SGLang's `LinearAttnKernelBase`."""

    supports_track_state_snapshot = True
    uses_state_checkpoints = False
    wants_int64_query_start_loc = False

    def __init__(self, theirs: Any, batch_invariant: bool) -> None:
        self._theirs, self._batch_invariant = theirs, batch_invariant

    def extend(self, *rows: Tensor, **given: Any) -> Any:
        """Update the pool in place. SGLang reads a tracked state from `track_state` alone."""
        if given.get("A_log") is None or not given.get("beta_is_raw"):
            return self._theirs.extend(*rows, **given)
        pool, slots = given["ssm_states"], given["cache_indices"]
        batch = getattr(given.get("forward_metadata"), "flashinfer_like_batch", None)
        batch = batch or _plan(given.get("extend_seq_lens_cpu"), given.get("track_chunk_idx"))
        snapshots, checkpointing = given.get("track_state"), {}
        if snapshots is not None:
            checkpointing = {"state_checkpoints": snapshots, **batch.snapshot_tables}
            if (tracked := batch.tracked_at_start) is not None:
                snapshots[tracked] = pool[slots[tracked]].to(snapshots.dtype)
        output, _ = _engine_kda.prefill(
            rows,
            given["A_log"],
            dt_bias=given["dt_bias"],
            lower_bound=given["lower_bound"],
            cu_seqlens=given["query_start_loc"],
            max_seqlen=batch.max_seqlen,
            initial_state=pool,
            output_state=pool,
            output_final_state=True,
            state_indices=slots,
            use_qk_l2norm_in_kernel=True,
            batch_invariant=self._batch_invariant,
            **checkpointing,
        )
        return (output[None], None) if given.get("return_intermediate_states") else output[None]


def after_choosing_kernels(dispatcher: Any, backend: Any, backends: Any) -> None:
    pool, dtype = backend.state_pool.mamba_cache.temporal, backend._model_runner.dtype
    value_dim, key_dim = pool.shape[-2:]
    theirs = dispatcher.extend_kernel
    reason = why_not_in_engine(card_of(pool.device), dtype, key_dim, value_dim, by_channel=True)
    if theirs is not dispatcher.triton_kernel:
        reason = "only its Triton kernel is replaced"
    elif backend.mamba_chunk_size != CHUNK:
        reason = f"mamba_chunk_size is {backend.mamba_chunk_size}, and not {CHUNK}"
    keys, owner = pool.new_zeros(1, 1, key_dim, dtype=dtype), f"SGLang's {type(theirs).__name__}"
    if not _engine_kda.takes_over(logger_for("sglang"), owner, reason, keys, value_dim):
        return
    settings = importlib.import_module(BACKEND_MODULE).get_exec()
    invariant = settings.deterministic.enable_deterministic_inference
    dispatcher.extend_kernel = FlashInferLikeKDAKernel(theirs, invariant)
    if not _engine_kda_steps.takes_over(keys, value_dim):
        return
    # This one instance serves every step for which SGLang chose Triton.
    if _engine_calls.takes_sglang_decode(pool):
        theirs.packed_decode = partial(_engine_kda_steps.sglang_decode, theirs.packed_decode)
    # Unlike GDN's backend, this one does not tell its kernel that the buffer is in an arena.
    if not backend.state_pool.verify_scratch_by_request_unit:
        theirs.target_verify = partial(_engine_kda_steps.sglang_verify, theirs.target_verify)


def after_planning_batch(_: None, backend: Any, forward_batch: Any) -> None:
    mode, metadata = forward_batch.forward_mode, backend.forward_metadata
    if not isinstance(backend.kernel_dispatcher.extend_kernel, FlashInferLikeKDAKernel):
        return
    if mode.is_extend() and not mode.is_target_verify():
        chunks = metadata.track_chunk_idx
        if chunks is not None and not metadata.track_ssm_h_src.numel():
            chunks = None  # Only final states are tracked.
        may_start = chunks is not None and _may_track_a_start(backend, forward_batch)
        metadata.flashinfer_like_batch = _plan(forward_batch.extend_seq_lens_cpu, chunks, may_start)


def _may_track_a_start(backend: Any, batch: Any) -> bool:
    if not backend._has_cpu_prefill_track_metadata(batch):
        return True  # SGLang has then synchronised already, to plan the batch.
    ends, prefixes = batch.mamba_track_seqlens_cpu, batch.extend_prefix_lens_cpu
    rows = zip(batch.mamba_prefill_track_mask_cpu, ends, prefixes, strict=True)
    return any(tracked and end - prefix < CHUNK for tracked, end, prefix in rows)
