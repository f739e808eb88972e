"""Sequences that span several ranks of `torch.distributed`.

Each function takes the arguments of its namesake, and a process `group`. Every rank passes its own
equal, contiguous slice of the tokens and the same global `cu_seqlens`, and gets its slice of the
output. Initial and final states are whole on every rank. docs/distributed.md has the full rules.
"""

from typing import Any

from torch.distributed import ProcessGroup

from flashinfer_like import gdn_prefill, kda_prefill, layer
from flashinfer_like.delta.prefill import Result
from flashinfer_like.distributed import _conv, _delta
from flashinfer_like.distributed._calls import with_group

__all__ = ["causal_conv1d", "chunk_gated_delta_rule", "chunk_kda"]


@with_group(gdn_prefill.chunk_gated_delta_rule)
def chunk_gated_delta_rule(given: dict[str, Any], group: ProcessGroup | None) -> Result:
    """`flashinfer_like.chunk_gated_delta_rule` on a rank's slice of the tokens, with gradients.

    `group` is a process group, and None means all ranks. Each must make the same call, and run
    the backward pass if any does. `cu_seqlens` counts the tokens of all ranks. Slots, checkpoints
    and `batch_invariant` are refused.

    Returns:
        This rank's slice of the output, or that and the whole final states.

    Raises:
        TypeError, ValueError: An argument is wrong. No collective has been started.
    """
    return _delta.run(_delta.GDN, given, group)


@with_group(kda_prefill.chunk_kda)
def chunk_kda(given: dict[str, Any], group: ProcessGroup | None) -> Result:
    """`flashinfer_like.chunk_kda`, by the rules of this module's `chunk_gated_delta_rule`."""
    return _delta.run(_delta.KDA, given, group)


@with_group(layer.causal_conv1d)
def causal_conv1d(given: dict[str, Any], group: ProcessGroup | None) -> Result:
    """`flashinfer_like.causal_conv1d`, by the rules of this module's `chunk_gated_delta_rule`.

    A slice may be shorter than the filter. The keywords for drafts are refused too.
    """
    return _conv.run(given, group)
