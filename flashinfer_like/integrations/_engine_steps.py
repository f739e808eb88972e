"""The plugins' decode and verification of GDN. Each hook takes the engine's own function first.

A call that asks for more than the plain recurrence goes back to that function.
"""

from typing import Any

from torch import Tensor

from flashinfer_like import gdn_decode
from flashinfer_like.integrations import _engine_calls
from flashinfer_like.integrations._engine_calls import Original

_VLLM_DEFAULTS = {
    "beta": 1.0, "threshold": 20.0, "inplace_final_state": True, "is_kda": False, "beta_scale": 1.0
}  # fmt: skip
_VLLM_NEEDS = ("initial_state", "cu_seqlens", "ssm_state_indices")


def vllm_update(original: Original, **given: Any) -> Any:
    """A ragged batch of drafts, or of the decodes that share a step with prefills."""
    changed = any(given.get(name, value) != value for name, value in _VLLM_DEFAULTS.items())
    if changed or any(given.get(name) is None for name in _VLLM_NEEDS):
        return original(**given)
    tokens = given["q"].shape[1]
    return gdn_decode.gated_delta_rule_mtp(
        given["q"], given["k"], given["v"], given["initial_state"], None,
        given["A_log"], given["a"][None, :tokens], given["dt_bias"], given["b"][None, :tokens],
        given.get("scale"),
        use_qk_l2norm=given.get("use_qk_l2norm_in_kernel", False),
        **_engine_calls.vllm_drafts(given),
    )  # fmt: skip


def sglang_decode(original: Original, mixed_qkv: Tensor, a: Tensor, b: Tensor, **given: Any) -> Any:
    """One token for each sequence, from the convolution's output as it is."""
    if given.get("replayssm_d") is not None:
        return original(mixed_qkv, a, b, **given)
    pool = given["ssm_states"]
    output, _ = gdn_decode.gated_delta_rule_decode_pretranspose(
        *_engine_calls.split_decode(mixed_qkv, pool),
        None, given["A_log"], a[:, None], given["dt_bias"], b[:, None], given["scale"],
        initial_state=pool, initial_state_indices=given["cache_indices"],
    )  # fmt: skip
    return output.transpose(0, 1)


def sglang_verify(original: Original, **given: Any) -> Any:
    """A chain or a tree of drafts, with every state kept for the engine's commit."""
    if not _engine_calls.takes_sglang_drafts(given):
        return original(**given)
    (slots, drafts), gates = _engine_calls.sglang_drafts(given), given["v"].shape[:3]
    return gdn_decode.gated_delta_rule_mtp(
        given["q"], given["k"], given["v"], given["ssm_states"], slots,
        given["A_log"], given["a"].view(gates), given["dt_bias"], given["b"].view(gates),
        **drafts,
    )[0]  # fmt: skip
