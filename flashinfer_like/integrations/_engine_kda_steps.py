"""The plugins' decode and verification of KDA. SGLang's hooks take its own function first."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from flashinfer_like import kda_decode
from flashinfer_like.integrations import _engine_calls
from flashinfer_like.integrations._engine_calls import Original
from flashinfer_like.integrations.support import card_of, takes_steps


def takes_over(keys: Tensor, value_dim: int) -> bool:
    """Whether steps on rows like `keys` are ours. If so, load the kernel, ahead of any capture."""
    if not takes_steps(card_of(keys.device), keys.shape[-1], value_dim):
        return False
    row = keys[None]
    kda_decode.recurrent_kda(row, row, row.new_zeros(1, 1, 1, value_dim), row, row[..., 0])
    return True


def vllm_decode(**given: Any) -> tuple[Tensor, Tensor]:
    """One token for each sequence, from the convolution's output as it is."""
    pool, output = given["initial_state"], given.get("out")
    output = _step(
        _engine_calls.split_decode(given["mixed_qkv"], pool),
        given["raw_g"], given["raw_beta"], pool, given,
        ssm_state_indices=given["state_indices"],
        null_block_id=_engine_calls.VLLM_NULL_SLOT,
        output=None if output is None else output.transpose(0, 1),
    )  # fmt: skip
    return output.transpose(0, 1), pool


def vllm_verify(**given: Any) -> tuple[Tensor, Tensor]:
    """A ragged batch of drafts, each of whose states goes to a slot of its own."""
    pool, drafts = given["initial_state"], _engine_calls.vllm_drafts(given)
    qkv, gates = (given["q"], given["k"], given["v"]), (given["raw_g"], given["raw_beta"])
    return _step(qkv, *gates, pool, given, output=given.get("out"), **drafts), pool


def sglang_decode(original: Original, mixed_qkv: Tensor, a: Tensor, b: Tensor, **given: Any) -> Any:
    """As `vllm_decode`, unless ReplaySSM is on."""
    if given.get("replayssm_d") is not None:
        return original(mixed_qkv, a, b, **given)
    pool = given["ssm_states"]
    qkv = _engine_calls.split_decode(mixed_qkv, pool)
    return _step(qkv, a, b, pool, given, ssm_state_indices=given["cache_indices"]).transpose(0, 1)


def sglang_verify(original: Original, **given: Any) -> Any:
    """A chain or a tree of drafts, with every state kept for the engine's commit."""
    qkv, gate = (given["q"], given["k"], given["v"]), given["a"]
    # SGLang trims a batch's padding from the second axis, which in a flat gate is the channels.
    # Its own kernel goes by the strides alone.
    miscut = gate.ndim == 2 and len(gate) != qkv[0].shape[1]
    if miscut or not _engine_calls.takes_sglang_drafts(given):
        return original(**given)
    slots, drafts = _engine_calls.sglang_drafts(given)
    pool = given["ssm_states"]
    return _step(qkv, gate, given["b"], pool, given, ssm_state_indices=slots, **drafts)


def _step(
    qkv: tuple[Tensor, Tensor, Tensor],
    g: Tensor,
    beta: Tensor,
    pool: Tensor,
    given: Mapping[str, Any],
    **options: Any,
) -> Tensor:
    """`recurrent_kda` on raw gates of any shape. Both engines name the layer's parameters alike."""
    heads = qkv[2].shape[:3]
    output: Tensor = kda_decode.recurrent_kda(
        *qkv, g.reshape(*heads, pool.shape[3]), beta.reshape(heads),
        given["A_log"].flatten(), given["dt_bias"], given.get("scale"), pool,
        use_gate_in_kernel=True, lower_bound=given.get("lower_bound"), beta_is_logit=True,
        **options,
    )[0]  # fmt: skip
    return output
