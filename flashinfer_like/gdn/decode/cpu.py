"""Decode on the CPU: a prefill of one-token sequences."""

from typing import Any

import torch

from flashinfer_like.gdn import contents
from flashinfer_like.gdn_prefill import chunk_gated_delta_rule


@torch.inference_mode()
def step(*arguments: Any) -> None:
    """Stands in for a launcher: it takes checked tensors in the order of `recipe.names`."""
    q, k, v, output, a, b, a_log, dt_bias, state, reads, writes, scale, l2norm = arguments
    skipped = None
    if reads is not None:
        # Prefill would start these sequences from zeros, and still write their results.
        reads = reads.long()
        skipped = (reads < 0) | (reads >= len(state))
        writes = (reads if writes is None else writes.long()).masked_fill(skipped, -1)
        if contents.wanted():  # Prefill would refuse a NaN in a skipped sequence's gates too.
            a, b = (gates.masked_fill(skipped[:, None, None], 0) for gates in (a, b))
    chunk_gated_delta_rule(
        q[:, 0],
        k[:, 0],
        v[:, 0],
        a[:, 0],
        b[:, 0],
        scale=scale,
        cu_seqlens=torch.arange(len(q) + 1, device=q.device),
        output=output[:, 0],
        initial_state=state,
        output_state=state,
        state_indices=reads,
        output_state_indices=writes,
        use_qk_l2norm_in_kernel=l2norm,
        use_gate_in_kernel=True,
        A_log=a_log,
        dt_bias=dt_bias,
        beta_is_logit=True,
    )
    if skipped is not None:
        output[skipped] = 0
