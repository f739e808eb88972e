"""The plugins' decode and verification. Each hook takes the engine's own function first.

A call that asks for more than the plain recurrence goes back to that function.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from flashinfer_like import gdn_decode

_Original = Callable[..., Any]

_VLLM_DEFAULTS = {
    "beta": 1.0, "threshold": 20.0, "inplace_final_state": True, "is_kda": False, "beta_scale": 1.0
}  # fmt: skip
_VLLM_NEEDS = ("initial_state", "cu_seqlens", "ssm_state_indices")
_VLLM_NULL_SLOT = 0


def vllm_update(original: _Original, **given: Any) -> Any:
    """A ragged batch of drafts, or of the decodes that share a step with prefills."""
    changed = any(given.get(name, value) != value for name, value in _VLLM_DEFAULTS.items())
    if changed or any(given.get(name) is None for name in _VLLM_NEEDS):
        return original(**given)
    sequences, tokens = len(given["cu_seqlens"]) - 1, given["q"].shape[1]
    slots, accepted = given["ssm_state_indices"][:sequences], given.get("num_accepted_tokens")
    return gdn_decode.gated_delta_rule_mtp(
        given["q"], given["k"], given["v"], given["initial_state"], None,
        given["A_log"], given["a"][None, :tokens], given["dt_bias"], given["b"][None, :tokens],
        given.get("scale"),
        ssm_state_indices=slots if slots.ndim == 2 else slots[:, None],
        use_qk_l2norm=given.get("use_qk_l2norm_in_kernel", False),
        cu_seqlens=given["cu_seqlens"],
        num_accepted_tokens=None if accepted is None else accepted[:sequences],
        null_block_id=_VLLM_NULL_SLOT,
    )  # fmt: skip


def sglang_decode(
    original: _Original, mixed_qkv: Tensor, a: Tensor, b: Tensor, **given: Any
) -> Any:
    """One token for each sequence, from the convolution's output as it is."""
    if given.get("replayssm_d") is not None:
        return original(mixed_qkv, a, b, **given)
    pool = given["ssm_states"]
    _, heads, value_dim, key_dim = pool.shape
    width = (mixed_qkv.shape[1] - heads * value_dim) // 2
    q, k, v = mixed_qkv[:, None].split([width, width, heads * value_dim], dim=2)
    output, _ = gdn_decode.gated_delta_rule_decode_pretranspose(
        q.unflatten(2, (-1, key_dim)), k.unflatten(2, (-1, key_dim)), v.unflatten(2, (heads, -1)),
        None, given["A_log"], a[:, None], given["dt_bias"], b[:, None], given["scale"],
        initial_state=pool, initial_state_indices=given["cache_indices"],
    )  # fmt: skip
    return output.transpose(0, 1)


def sglang_verify(original: _Original, **given: Any) -> Any:
    """A chain or a tree of drafts, with every state kept for the engine's commit."""
    buffer = given["intermediate_states_buffer"]
    # An arena holds the pool and the buffer interleaved, which our checks cannot tell from overlap.
    if (
        buffer is None
        or given.get("u_states_buffer") is not None
        or given.get("arena_scratch_rows")
    ):
        return original(**given)
    sequences, gates = len(given["query_start_loc"]) - 1, given["v"].shape[:3]
    parents = given["retrieve_parent_token"]
    return gdn_decode.gated_delta_rule_mtp(
        given["q"], given["k"], given["v"], given["ssm_states"], given["cache_indices"][:sequences],
        given["A_log"], given["a"].view(gates), given["dt_bias"], given["b"].view(gates),
        intermediate_states_buffer=buffer,
        disable_state_update=True,
        verify_parents=None if parents is None else parents[:sequences],
        cu_seqlens=given["query_start_loc"],
        intermediate_state_indices=given["intermediate_state_indices"][:sequences],
    )[0]  # fmt: skip
