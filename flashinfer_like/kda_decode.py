"""KDA in FlashInfer's convention: decode, speculation and prefill on a pool of states."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like.delta import batches
from flashinfer_like.dispatch import UseCp
from flashinfer_like.kda.gates import bias_by_head
from flashinfer_like.kda.steps import DENSE_STEPS, OUTPUT, RAGGED_STEPS
from flashinfer_like.kda_prefill import chunk_kda

__all__ = ["recurrent_kda"]

_NOT_OFFERED = {
    "initial_state_source": "output_state_indices writes other slots than are read",
    "initial_state_indices": "ssm_state_indices names the slots",
    "seq_order": "the device divides the work",
    "prefill_workspace": "a call needs none, also in a graph",
    "correction_cache": "token_counts commits the accepted tokens",
    "kg_cache": "token_counts commits the accepted tokens",
    "backend": "it must be 'auto'",
    "batch_invariant": "with use_cp=False no sequence's bits depend on its batch",
}


def recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = True,
    use_gate_in_kernel: bool = False,
    lower_bound: float | None = None,
    cu_seqlens: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_spec_tokens: int | None = None,
    num_accepted_tokens: Tensor | None = None,
    output: Tensor | None = None,
    initial_state_source: None = None,
    initial_state_indices: None = None,
    beta_is_logit: bool = False,
    seq_order: None = None,
    prefill_workspace: None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    *,
    disable_state_update: bool = False,
    correction_cache: None = None,
    kg_cache: None = None,
    backend: str = "auto",
    batch_invariant: bool = False,
    use_cp: UseCp = "auto",
    output_state_indices: Tensor | None = None,
    intermediate_states_buffer: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    verify_parents: Tensor | None = None,
    token_counts: Tensor | None = None,
    token_indices: Tensor | None = None,
    null_block_id: int = -1,
    rounding_seed: Tensor | None = None,
    return_output: bool = True,
) -> tuple[Any, ...]:
    """Run Kimi Delta Attention (KDA) for decode, speculation or prefill, updating states in place.

    For each token and head, with a state S of shape [V, K]:

        S = S diag(exp(g));   S += beta * (v - S k) k^T;   o = scale * S q

    A call with more tokens than sequences is a prefill by `chunk_kda`, and has that function's
    limits, unless it has an argument of speculation. Any other call takes one token at a time.
    There are N sequences of T tokens. Offsets, counts and indices have any integer dtype.

    The call never synchronises, and can be captured in a CUDA graph. It writes `initial_state`, and
    `output`, `intermediate_states_buffer` and `state_checkpoints` if they are given. Decode and
    speculation have no backward pass. To train, call `chunk_kda`.

    Args:
        q, k: [N, T, key heads, K] in bf16 or fp16. The CPU also takes fp32.
        v: [N, T, H, V] in q's dtype, where H is a multiple of the key heads.
        g: [N, T, H, K] in fp32, bf16 or fp16: the log decay, from -inf to 0.
        beta: [N, T, H] in fp32, bf16 or fp16, from 0 to 2.
        A_log, dt_bias: [H], and [H, K] or [H * K], in fp32, bf16 or fp16. They are only for
            `use_gate_in_kernel`, which needs A_log. A dt_bias of None means zeros.
        scale: None or 0 means K ** -0.5.
        initial_state: [N, H, V, K], or a pool [slots, H, V, K] with `ssm_state_indices`, in fp32,
            bf16, fp16 or fp8. None starts from zeros in fp32.
        output_final_state: Return the states, or the pool, in place of None.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`.
        lower_bound: None, or a negative number with `use_gate_in_kernel`. The log decay is then
            `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        cu_seqlens: [N + 1] offsets for sequences of different lengths, or None. The inputs and the
            output are then [1, all tokens, ...].
        ssm_state_indices: [N] slots to read and write, or [N, T] slots for the state after each
            token. None gives row n to sequence n.
        num_spec_tokens: T - 1 for speculation, or None. Without `ssm_state_indices`, token t of
            sequence n then has slot `n * T + t`.
        num_accepted_tokens: [N]. With a slot for each token, sequence n reads that of token
            `num_accepted_tokens[n] - 1`. None means ones.
        output: Shaped as v and in q's dtype, to write into. None allocates it.
        beta_is_logit: Apply a sigmoid to beta first.
        state_checkpoints, checkpoint_cu_starts, checkpoint_every_n_tokens,
            checkpoint_state_indices: A prefill takes all four or none. They are the [rows, H, V, K]
            states to write, the [N + 1] offsets of each sequence's entries, a multiple of 64, and
            the row for each entry.
        disable_state_update: Leave `initial_state` as it is.
        use_cp: Whether a prefill splits long sequences among SMs: "auto", True or False.
        output_state_indices: [N] slots for the final states. None means `ssm_state_indices`.
        intermediate_states_buffer: [rows, T or more, H, V, K] in the states' dtype, which receives
            the state after each token, or None.
        intermediate_state_indices: [N] rows of `intermediate_states_buffer`, where -1 keeps
            nothing. None gives row n to sequence n.
        verify_parents: [N, T] for a tree of drafts: the earlier token that each one follows, or -1
            for the initial state. None means a chain.
        token_counts: [N], how many of its tokens each sequence takes. Its later outputs are zeros.
            None takes all.
        token_indices: [N, steps], the tokens to take, in order, where -1 takes none. Output row j
            is that of step j. It excludes `verify_parents`. None takes them as they stand.
        null_block_id: A slot that counts as -1, such as vLLM's 0.
        rounding_seed: [N] integers that change from call to call, such as the first token's
            position. With them, bf16 and fp16 states are rounded stochastically, and other states
            are refused. None rounds to nearest.
        return_output: False skips the work on the outputs, unless `output` is given.
        initial_state_source, initial_state_indices, seq_order, prefill_workspace, correction_cache,
            kg_cache, backend, batch_invariant: FlashInfer's arguments, which are not supported.
            Anything but the default raises.

    Returns:
        The output, shaped as v, and the states or None. With checkpoints, `state_checkpoints` comes
        third. The output is None if `return_output` is False and no `output` is given.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    extras = (
        initial_state_source, initial_state_indices, seq_order, prefill_workspace, correction_cache,
        kg_cache, None if backend == "auto" else backend, batch_invariant or None,
    )  # fmt: skip
    for name, given in zip(_NOT_OFFERED, extras, strict=True):
        if given is not None:
            raise TypeError(f"{name} is not offered as given; {_NOT_OFFERED[name]}")
    sequences = _count_sequences(q, cu_seqlens)
    slots = _slots(ssm_state_indices, num_spec_tokens, q, cu_seqlens, initial_state)
    per_token = isinstance(slots, Tensor) and slots.ndim == 2
    tables = (
        rounding_seed, num_accepted_tokens, intermediate_states_buffer, intermediate_state_indices,
        verify_parents, token_counts, token_indices,
    )  # fmt: skip
    checkpoints = state_checkpoints, checkpoint_cu_starts, checkpoint_state_indices
    keeps = checkpoint_every_n_tokens != 0 or any(x is not None for x in checkpoints)
    speculates = (
        per_token or num_spec_tokens is not None or disable_state_update or not return_output
        or null_block_id != -1 or any(x is not None for x in tables)
    )  # fmt: skip
    if keeps and (speculates or checkpoint_state_indices is None):
        raise ValueError(
            "state_checkpoints are for a prefill, and need checkpoint_state_indices; "
            "FlashInfer's form without them is not offered"
        )

    if keeps or (not speculates and q.shape[0] * q.shape[1] > sequences):
        rows, offsets = batches.merge(cu_seqlens, q=q, k=k, v=v, g=g, beta=beta)
        stores = output_final_state or initial_state is not None
        result: Any = chunk_kda(
            rows[0], rows[1], rows[2], rows[3], rows[4], scale, initial_state, stores, offsets,
            use_qk_l2norm_in_kernel, batches.merge_output(output, v), initial_state,
            state_indices=slots, max_seqlen=q.shape[1] if cu_seqlens is None else None,
            use_gate_in_kernel=use_gate_in_kernel, A_log=A_log, dt_bias=dt_bias,
            lower_bound=lower_bound, beta_is_logit=beta_is_logit, use_cp=use_cp,
            output_state_indices=output_state_indices, state_checkpoints=state_checkpoints,
            checkpoint_cu_starts=checkpoint_cu_starts,
            checkpoint_every_n_tokens=checkpoint_every_n_tokens,
            checkpoint_state_indices=checkpoint_state_indices,
        )  # fmt: skip
        made, states = result if stores else (result, None)
        made = made.unflatten(0, q.shape[:2]) if output is None else output
        return made, states if output_final_state else None, *[state_checkpoints] * keeps

    if (states := initial_state) is None:
        states = _zero_states(sequences, k, v)
    # In the order of kda.signatures.STEPS.
    tensors = (
        q, k, v, output, g, beta, A_log, bias_by_head(dt_bias, k), cu_seqlens, states,
        None if per_token else slots, output_state_indices, slots if per_token else None, *tables,
    )  # fmt: skip
    options = (
        scale, use_qk_l2norm_in_kernel, disable_state_update, null_block_id, return_output,
        use_gate_in_kernel, lower_bound, beta_is_logit,
    )  # fmt: skip
    done = (DENSE_STEPS if cu_seqlens is None else RAGGED_STEPS).run(tensors, options)
    return done[OUTPUT] if return_output else output, states if output_final_state else None


def _count_sequences(q: Tensor, cu_seqlens: Tensor | None) -> int:
    batches.check_rank("q", q, q)
    if cu_seqlens is not None and not isinstance(cu_seqlens, Tensor):
        raise TypeError(f"cu_seqlens is a {type(cu_seqlens).__name__}; it must be a torch.Tensor")
    return q.shape[0] if cu_seqlens is None else cu_seqlens.numel() - 1


def _slots(
    given: Tensor | None, drafts: int | None, q: Tensor, offsets: Tensor | None, pool: Tensor | None
) -> Tensor | None:
    """`ssm_state_indices`, or what `num_spec_tokens` implies for them."""
    if pool is None and (given is not None or drafts is not None):
        name = "num_spec_tokens" if given is None else "ssm_state_indices"
        raise ValueError(f"initial_state is None; {name} needs a pool")
    if drafts is None:
        return given
    if type(drafts) is not int:
        raise TypeError(f"num_spec_tokens is a {type(drafts).__name__}; it must be an int")
    batch, tokens = q.shape[:2]
    if offsets is not None:
        if not isinstance(given, Tensor):
            raise ValueError("ssm_state_indices is None; num_spec_tokens with cu_seqlens needs it")
        tokens = given.shape[1] if given.ndim == 2 else drafts + 1
    if tokens != drafts + 1:
        raise ValueError(f"num_spec_tokens is {drafts}; a sequence has room for 1 + {tokens - 1}")
    if given is not None:
        return given
    if isinstance(pool, Tensor) and pool.shape[:1] < (batch * tokens,):
        raise ValueError(f"initial_state has too few slots; the tokens need {batch * tokens}")
    return torch.arange(batch * tokens, device=q.device).view(batch, tokens)


def _zero_states(sequences: int, k: Tensor, v: Tensor) -> Tensor:
    for name, tensor in ("k", k), ("v", v):
        batches.check_rank(name, tensor, tensor)
    return v.new_zeros(max(sequences, 0), *v.shape[2:], k.shape[3], dtype=torch.float32)
