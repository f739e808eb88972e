"""KDA's prefill as the engines call it: raw gates, and at most one snapshot of each sequence."""

import logging
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import kda_prefill
from flashinfer_like.integrations.support import announce

# No sequence is this long, so a prefix can place one checkpoint anywhere in it.
_PERIOD = 2**30


def takes_over(
    logger: logging.Logger, owner: str, reason: str | None, keys: Tensor, value_dim: int
) -> bool:
    """Log the decision. If it is ours, load the kernel for rows like `keys`, ahead of requests."""
    announce(logger, owner, reason, rule="KDA")
    if reason is None:
        kda_prefill.chunk_kda(keys, keys, keys.new_zeros(1, 1, value_dim))
    return reason is None


def snapshot_tables(offsets: Tensor) -> dict[str, Any]:
    """The keywords that save sequence n's state after `offsets[n]` tokens, if it has so many.

    The state goes to row n of `state_checkpoints`. An offset below 1 saves nothing. All the layers
    of a batch can share the result.
    """
    entries = torch.arange(len(offsets), device=offsets.device)
    return {
        "checkpoint_every_n_tokens": _PERIOD,
        "prefix_lens": _PERIOD - offsets,
        "checkpoint_cu_starts": entries,
        "checkpoint_state_indices": entries,
    }


def prefill(rows: tuple[Tensor, ...], A_log: Tensor, **options: Any) -> Any:
    """`chunk_kda` on q, k, v, g and beta as projected, each with a batch axis of 1."""
    q, k, v, g, beta = (x[0] for x in rows)
    return kda_prefill.chunk_kda(
        *(q, k, v, g, beta),
        A_log=A_log.flatten(),
        use_gate_in_kernel=True,
        beta_is_logit=True,
        use_cp="auto",
        **options,
    )
