"""The engines' arguments as ours, wherever GDN and KDA are called alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

Original = Callable[..., Any]

VLLM_NULL_SLOT = 0


def longest(lengths: Iterable[int] | None) -> int | None:
    """`max_seqlen`, if the host has the lengths."""
    return None if lengths is None else int(max(lengths, default=0))


def split_decode(mixed_qkv: Tensor, pool: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Views of the convolution's output as q, k and v, with one token for each sequence."""
    _, heads, value_dim, key_dim = pool.shape
    width = (mixed_qkv.shape[1] - heads * value_dim) // 2
    q, k, v = mixed_qkv[:, None].split([width, width, heads * value_dim], dim=2)
    return q.unflatten(2, (-1, key_dim)), k.unflatten(2, (-1, key_dim)), v.unflatten(2, (heads, -1))


def vllm_drafts(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that give each token a slot. vLLM's tables may have rows to spare."""
    sequences = len(given["cu_seqlens"]) - 1
    slots, accepted = given["ssm_state_indices"][:sequences], given.get("num_accepted_tokens")
    return {
        "cu_seqlens": given["cu_seqlens"],
        "ssm_state_indices": slots if slots.ndim == 2 else slots[:, None],
        "num_accepted_tokens": None if accepted is None else accepted[:sequences],
        "null_block_id": VLLM_NULL_SLOT,
    }


def takes_sglang_decode(pool: Tensor) -> bool:
    """On a 16-bit pool, SGLang's GDN kernel is quicker than ours for a few sequences."""
    return pool.dtype == torch.float32


def takes_sglang_drafts(given: Mapping[str, Any]) -> bool:
    """Whether a verification asks for each draft's state, in a buffer of its own, and no more."""
    # An arena holds the pool and the buffer interleaved, which our checks cannot tell from overlap.
    return (
        given["intermediate_states_buffer"] is not None
        and given.get("u_states_buffer") is None
        and not (given.get("cache_ring") or given.get("arena_scratch_rows"))
    )


def sglang_drafts(given: Mapping[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """The slots to read, and the keywords that keep every state for the engine's commit."""
    sequences, parents = len(given["query_start_loc"]) - 1, given["retrieve_parent_token"]
    return given["cache_indices"][:sequences], {
        "cu_seqlens": given["query_start_loc"],
        "intermediate_states_buffer": given["intermediate_states_buffer"],
        "intermediate_state_indices": given["intermediate_state_indices"][:sequences],
        "verify_parents": None if parents is None else parents[:sequences],
        "disable_state_update": True,
    }
