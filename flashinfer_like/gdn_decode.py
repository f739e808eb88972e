"""Gated DeltaNet decode: a token or a few for each sequence, on the states that prefill leaves."""

from typing import Any

from torch import Tensor, float32

from flashinfer_like._core.boundary import is_plain
from flashinfer_like.delta.prefill import warn
from flashinfer_like.gdn import prefill  # noqa: F401  Graphs exported with decode may hold its operator.
from flashinfer_like.gdn.decode import DECODE, OUTPUT, POOL_DECODE
from flashinfer_like.gdn.signatures import BACKENDS
from flashinfer_like.gdn.steps import POOL_STEPS, RAGGED_STEPS, STATE_STEPS

__all__ = [
    "gated_delta_rule_decode", "gated_delta_rule_decode_pretranspose", "gated_delta_rule_mtp"
]  # fmt: skip

_REPLAY = ("cache_replayssm", "replayssm_rawv", "replayssm_rawk", "replayssm_g", "replayssm_beta")


def gated_delta_rule_decode_pretranspose(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None,
    A_log: Tensor,
    a: Tensor,
    dt_bias: Tensor,
    b: Tensor,
    scale: float | None = None,
    output: Tensor | None = None,
    use_qk_l2norm: bool = True,
    initial_state: Tensor | None = None,
    initial_state_indices: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    intermediate_states_buffer: Tensor | None = None,
    disable_state_update: bool = False,
    backend: str = "auto",
    *,
    rounding_seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Advance N sequences by T tokens, usually one, and update their GDN states in place.

    For each token and head, with a state S of shape [V, K]:

        alpha = exp(-exp(A_log) * softplus(a + dt_bias));   beta = sigmoid(b)
        S = alpha * S;   S += beta * (v - S k) k^T;   o = scale * S q

    The head sizes K and V are at most 256, and on CUDA multiples of 32. Indices have any integer
    dtype. States are fp32, bf16, fp16 or fp8, with any strides, and arithmetic is fp32.

    The call never synchronises, and can be captured in a CUDA graph. It writes the states, and
    `output` and `intermediate_states_buffer` if they are given. It has no backward pass.

    Args:
        q, k: [N, T, key heads, K] in bf16 or fp16. The CPU also takes fp32.
        v: [N, T, H, V] in q's dtype, where H is a multiple of the key heads.
        state: [N, H, V, K]. It must be None when `initial_state` is given.
        A_log, dt_bias: [H] in fp32, bf16 or fp16.
        a, b: [N, T, H] in fp32, bf16 or fp16: the raw gates.
        scale: None or 0 means K ** -0.5.
        output: [N, T, H, V] in q's dtype or fp32, to write into. None allocates it in q's dtype.
        use_qk_l2norm: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        initial_state: A pool [slots, H, V, K] in place of `state`, or None.
        initial_state_indices: [N] slots, which a pool needs. A sequence with slot -1 is skipped: it
            touches no state, and its output is zeros.
        output_state_indices: [N] slots of the pool to write, where -1 writes nothing. None means
            `initial_state_indices`.
        intermediate_states_buffer: [N or more, T or more, H, V, K] in the states' dtype, which
            receives the state after each token, or None.
        disable_state_update: Leave `state` or `initial_state` as it is.
        backend: "auto", "flashinfer", "cake_gdn" or "portable". All run the same kernels.
        rounding_seed: [N] integers that change from call to call, such as the first token's
            position. With them, bf16 and fp16 states are rounded stochastically, and other states
            are refused. None rounds to nearest.

    Returns:
        The output [N, T, H, V], and whichever of `state` and `initial_state` was given.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}; it must be one of {BACKENDS}")
    states = _choose_states(state, initial_state, initial_state_indices, output_state_indices)
    inputs = (q, k, v, output, a, b, A_log, dt_bias)
    slots = (states, initial_state_indices, output_state_indices)
    extras = intermediate_states_buffer is not None or rounding_seed is not None
    if not (extras or disable_state_update or _needs_steps(q, output)):
        op = DECODE if initial_state is None else POOL_DECODE
        return op.run(inputs + slots, (scale, use_qk_l2norm))[OUTPUT], states
    drafts = (None, intermediate_states_buffer, None, None, None, None)
    tensors = (*inputs, None, *slots, None, rounding_seed, *drafts)
    op = STATE_STEPS if initial_state is None else POOL_STEPS
    return op.run(tensors, (scale, use_qk_l2norm, disable_state_update, -1, True))[OUTPUT], states


def gated_delta_rule_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor,
    A_log: Tensor,
    a: Tensor,
    dt_bias: Tensor,
    b: Tensor,
    scale: float | None = None,
    output: Tensor | None = None,
    use_qk_l2norm: bool = True,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Advance N sequences by T tokens, and update GDN states of shape [N, H, K, V] in place.

    This is `gated_delta_rule_decode_pretranspose` on `state.mT`, with no pool.

    For each token and head, with a state S of shape [V, K]:

        alpha = exp(-exp(A_log) * softplus(a + dt_bias));   beta = sigmoid(b)
        S = alpha * S;   S += beta * (v - S k) k^T;   o = scale * S q

    The head sizes K and V are at most 256, and on CUDA multiples of 32. The call never
    synchronises. It writes `state`, and `output` if that is given. It has no backward pass.

    Args:
        q, k: [N, T, key heads, K] in bf16 or fp16. The CPU also takes fp32.
        v: [N, T, H, V] in q's dtype, where H is a multiple of the key heads.
        state: [N, H, K, V] in fp32, bf16, fp16 or fp8. Any strides work, but the call is fastest
            where `state.mT` is contiguous.
        A_log, dt_bias: [H] in fp32, bf16 or fp16.
        a, b: [N, T, H] in fp32, bf16 or fp16: the raw gates.
        scale: None or 0 means K ** -0.5.
        output: [N, T, H, V] in q's dtype or fp32, to write into. None allocates it in q's dtype.
        use_qk_l2norm: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        backend: "auto", "flashinfer", "cake_gdn" or "portable". All run the same kernels.

    Returns:
        The output [N, T, H, V], and `state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    is_plain("state", state)
    known = all(isinstance(x, Tensor) and x.ndim == 4 for x in (q, v))
    if state.ndim != 4 or (known and state.shape[2:] != (q.shape[3], v.shape[3])):
        raise ValueError(f"state has shape {list(state.shape)}; it must be [N, H, K, V]")
    output, _ = gated_delta_rule_decode_pretranspose(
        q, k, v, state.mT, A_log, a, dt_bias, b, scale, output, use_qk_l2norm, backend=backend
    )
    return output, state


def gated_delta_rule_mtp(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    initial_state: Tensor,
    initial_state_indices: Tensor | None,
    A_log: Tensor,
    a: Tensor,
    dt_bias: Tensor,
    b: Tensor,
    scale: float | None = None,
    output: Tensor | None = None,
    intermediate_states_buffer: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    disable_state_update: bool | None = None,
    use_qk_l2norm: bool = True,
    output_state_indices: Tensor | None = None,
    cache_replayssm: bool = False,
    replayssm_rawv: None = None,
    replayssm_rawk: None = None,
    replayssm_g: None = None,
    replayssm_beta: None = None,
    verify_parents: Tensor | None = None,
    *,
    cu_seqlens: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    token_counts: Tensor | None = None,
    token_indices: Tensor | None = None,
    null_block_id: int = -1,
    rounding_seed: Tensor | None = None,
    return_output: bool = True,
) -> tuple[Any, Tensor]:
    """Verify or commit T draft tokens for each of N sequences, on a pool of GDN states.

    For each token and head, with a state S of shape [V, K]:

        alpha = exp(-exp(A_log) * softplus(a + dt_bias));   beta = sigmoid(b)
        S = alpha * S;   S += beta * (v - S k) k^T;   o = scale * S q

    To verify drafts, pass `disable_state_update=True`. To commit the accepted ones, call again with
    `token_counts`, or with `token_indices` for a tree. Each token has the bits of a one-token step
    on an fp32 pool. The head sizes K and V are at most 256, and on CUDA multiples of 32. Offsets,
    counts and indices have any integer dtype.

    The call never synchronises, and can be captured in a CUDA graph. It writes the pool unless that
    is disabled, and `output` and `intermediate_states_buffer` if they are given. It has no backward
    pass.

    Args:
        q, k: [N, T, key heads, K] in bf16 or fp16. The CPU also takes fp32.
        v: [N, T, H, V] in q's dtype, where H is a multiple of the key heads.
        initial_state: The pool, [slots, H, V, K] in fp32, bf16, fp16 or fp8, with any strides.
        initial_state_indices: [N] slots to read. A sequence with slot -1 writes no state, and its
            output is zeros. With None, `ssm_state_indices` names the slots.
        A_log, dt_bias: [H] in fp32, bf16 or fp16.
        a, b: [N, T, H] in fp32, bf16 or fp16: the raw gates.
        scale: None or 0 means K ** -0.5.
        output: [N, T, H, V] in q's dtype or fp32, to write into. None allocates it in q's dtype.
        intermediate_states_buffer: [rows, T or more, H, V, K] in the pool's dtype, which receives
            the state after each token, or None. It excludes `ssm_state_indices`.
        ssm_state_indices: [N, T] slots of the pool for the state after each token, or None. The
            final state is then written again only if `output_state_indices` is given.
        disable_state_update: True leaves the pool as it is. None means False with
            `ssm_state_indices`, `token_counts` or `token_indices`. Otherwise it means True, as in
            FlashInfer, and the call warns.
        use_qk_l2norm: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        output_state_indices: [N] slots for the final states. None means `initial_state_indices`.
        cache_replayssm, replayssm_rawv, replayssm_rawk, replayssm_g, replayssm_beta: FlashInfer's
            arguments, which are not supported. Anything but the default raises.
        verify_parents: [N, T] for a tree of drafts: the earlier token that each one follows, or -1
            for the initial state. None means a chain.
        cu_seqlens: [N + 1] offsets for sequences of different lengths, or None. The inputs and the
            output are then [1, all tokens, ...].
        num_accepted_tokens: [N]. Sequence n reads the slot
            `ssm_state_indices[n, num_accepted_tokens[n] - 1]`. None means ones. It excludes
            `initial_state_indices`.
        intermediate_state_indices: [N] rows of `intermediate_states_buffer`, where -1 keeps
            nothing. None gives row n to sequence n.
        token_counts: [N], how many of its tokens each sequence takes. Its later outputs are zeros.
            None takes all.
        token_indices: [N, steps], the tokens to take, in order, where -1 takes none. Output row j
            is that of step j. It excludes `verify_parents`. None takes them as they stand.
        null_block_id: A slot that counts as -1, such as vLLM's 0.
        rounding_seed: [N] integers that change from call to call, such as the first token's
            position. With them, bf16 and fp16 states are rounded stochastically, and other states
            are refused. None rounds to nearest.
        return_output: False skips the work on the outputs, unless `output` is given.

    Returns:
        The output, shaped as v, and `initial_state`. The output is None if `return_output` is False
        and no `output` is given.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    windows = (replayssm_rawv, replayssm_rawk, replayssm_g, replayssm_beta)
    for name, given in zip(_REPLAY, (cache_replayssm or None, *windows), strict=True):
        if given is not None:
            raise TypeError(f"{name} is not offered; token_counts commits the accepted tokens")
    if initial_state_indices is None and ssm_state_indices is None:
        raise ValueError("initial_state_indices is None; without ssm_state_indices it is needed")
    if disable_state_update is None:
        commits = (ssm_state_indices, token_counts, token_indices)
        if disable_state_update := all(x is None for x in commits):
            warn(
                "disable_state_update is None, so initial_state is not updated; pass True or False"
            )
    # In the order of gdn.signatures.STEPS.
    tensors = (
        q, k, v, output, a, b, A_log, dt_bias, cu_seqlens,
        initial_state, initial_state_indices, output_state_indices, ssm_state_indices,
        rounding_seed, num_accepted_tokens, intermediate_states_buffer, intermediate_state_indices,
        verify_parents, token_counts, token_indices,
    )  # fmt: skip
    op = POOL_STEPS if cu_seqlens is None else RAGGED_STEPS
    done = op.run(
        tensors, (scale, use_qk_l2norm, disable_state_update, null_block_id, return_output)
    )
    return done[OUTPUT] if return_output else output, initial_state


def _needs_steps(q: Tensor, output: Tensor | None) -> bool:
    """Whether the one-token kernels cannot take these. Either may be of a wrong type."""
    if not isinstance(q, Tensor) or q.ndim != 4:
        return False
    return q.shape[1] != 1 or (isinstance(output, Tensor) and output.dtype == float32 != q.dtype)


def _choose_states(
    state: Tensor | None, pool: Tensor | None, reads: Tensor | None, writes: Tensor | None
) -> Tensor:
    if pool is not None:
        if state is not None:
            raise ValueError("state and initial_state were both given; one must be None")
        if reads is None:
            raise ValueError("initial_state_indices is None; initial_state needs it")
        return pool
    if reads is not None or writes is not None:
        name = "output_state_indices" if reads is None else "initial_state_indices"
        raise ValueError(f"{name} was given; it must be None without a pool in initial_state")
    if state is None:
        raise ValueError("state and initial_state are both None; one must be given")
    return state
