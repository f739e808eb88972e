"""Our prefill as the extend kernel of SGLang's KDA backend."""

import importlib
from typing import Any

from torch import Tensor

from flashinfer_like.dispatch import CHUNK
from flashinfer_like.integrations import _engine_kda
from flashinfer_like.integrations.plugins import logger_for
from flashinfer_like.integrations.support import card_of, why_not_in_engine

BACKEND_MODULE = "sglang.srt.layers.attention.linear.kda_backend"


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
        snapshots, lengths = given.get("track_state"), given.get("extend_seq_lens_cpu")
        if snapshots is not None:
            snapshots.copy_(pool[slots])  # Chunk 0 starts from these.
        output, _ = _engine_kda.prefill(
            rows,
            given["A_log"],
            snapshots,
            None if snapshots is None else given["track_chunk_idx"] * CHUNK,
            dt_bias=given["dt_bias"],
            lower_bound=given["lower_bound"],
            cu_seqlens=given["query_start_loc"],
            max_seqlen=None if lengths is None else int(max(lengths, default=0)),
            initial_state=pool,
            output_state=pool,
            output_final_state=True,
            state_indices=slots,
            use_qk_l2norm_in_kernel=True,
            batch_invariant=self._batch_invariant,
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
    if _engine_kda.takes_over(logger_for("sglang"), owner, reason, keys, value_dim):
        settings = importlib.import_module(BACKEND_MODULE).get_exec()
        invariant = settings.deterministic.enable_deterministic_inference
        dispatcher.extend_kernel = FlashInferLikeKDAKernel(theirs, invariant)
