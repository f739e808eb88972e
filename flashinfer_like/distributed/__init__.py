"""Sequences that span several ranks of `torch.distributed`.

Each function takes the arguments of its namesake in `flashinfer_like`, and a process `group`. Every
rank passes its own equal, contiguous slice of the tokens and the same global `cu_seqlens`, and gets
its slice of the output. Initial and final states are whole on every rank.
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
    """Run `flashinfer_like.chunk_gated_delta_rule` on sequences that are split among ranks.

    Each rank passes an equal, contiguous slice of T tokens, in the order of the group's ranks. The
    results are those of one process on all the tokens, up to rounding. Every rank must make the
    same call, and must run the backward pass if any does. The gradients of initial_state, A_log and
    dt_bias are this rank's part, and sum over the ranks to the whole.

    The call writes in place only to `output` and `output_state`, and refuses both when an input
    requires grad. Dtypes, limits and defaults are those of the plain function, whose help explains
    each argument.

    Args:
        q, k, v, output: [T, heads, K or V], this rank's slice.
        g, beta: [T, H], this rank's slice.
        A_log, dt_bias: [H], the same on every rank.
        initial_state, output_state: [N, H, V, K], for all sequences and the same on every rank.
        scale, use_qk_l2norm_in_kernel, use_gate_in_kernel, gate_domain, beta_is_logit: How the
            inputs are read.
        use_cp, _cp_chunk_len, backend, max_seqlen: How a rank plans the work on its own slice.
        cu_seqlens_cpu: Accepted, and not used.
        cu_seqlens: [N + 1] offsets into the tokens of all ranks, the same on every rank. None means
            one sequence.
        has_initial_state: Bool [N]. False starts that sequence from zeros.
        output_final_state: Return the final states too.
        group: A `ProcessGroup`. None means all ranks.
        state_indices, output_state_indices, state_checkpoints, checkpoint_cu_starts,
            checkpoint_every_n_tokens, checkpoint_state_indices, prefix_lens, batch_invariant,
            use_affine_split, _affine_split_count, train_states: Not supported across ranks.
            Anything but the default raises.

    Returns:
        This rank's slice of the output, [T, H, V]. With `output_final_state`, that and the final
        states of all sequences.

    Raises:
        TypeError, ValueError: An argument is wrong. No collective has been started.
    """
    return _delta.run(_delta.GDN, given, group)


@with_group(kda_prefill.chunk_kda)
def chunk_kda(given: dict[str, Any], group: ProcessGroup | None) -> Result:
    """Run `flashinfer_like.chunk_kda` on sequences that are split among ranks.

    Each rank passes an equal, contiguous slice of T tokens, in the order of the group's ranks. The
    results are those of one process on all the tokens, up to rounding. Every rank must make the
    same call, and must run the backward pass if any does. The gradients of initial_state, A_log and
    dt_bias are this rank's part, and sum over the ranks to the whole.

    The call writes in place only to `output` and `output_state`, and refuses both when an input
    requires grad. Dtypes, limits and defaults are those of the plain function, whose help explains
    each argument.

    Args:
        q, k, v, output: [T, heads, K or V], this rank's slice.
        g, beta: [T, H, K] and [T, H], this rank's slice.
        A_log, dt_bias: [H], and [H, K] or [H * K], the same on every rank.
        initial_state, output_state: [N, H, V, K], for all sequences and the same on every rank.
        scale, use_qk_l2norm_in_kernel, use_gate_in_kernel, lower_bound, beta_is_logit: How the
            inputs are read.
        use_cp, _cp_chunk_len, max_seqlen: How a rank plans the work on its own slice.
        cu_seqlens_cpu: Accepted, and not used.
        cu_seqlens: [N + 1] offsets into the tokens of all ranks, the same on every rank. None means
            one sequence.
        has_initial_state: Bool [N]. False starts that sequence from zeros.
        output_final_state: Return the final states too.
        group: A `ProcessGroup`. None means all ranks.
        state_indices, output_state_indices, state_checkpoints, checkpoint_cu_starts,
            checkpoint_every_n_tokens, checkpoint_state_indices, prefix_lens, batch_invariant: Not
            supported across ranks. Anything but the default raises.

    Returns:
        This rank's slice of the output, [T, H, V]. With `output_final_state`, that and the final
        states of all sequences.

    Raises:
        TypeError, ValueError: An argument is wrong. No collective has been started.
    """
    return _delta.run(_delta.KDA, given, group)


@with_group(layer.causal_conv1d)
def causal_conv1d(given: dict[str, Any], group: ProcessGroup | None) -> Result:
    """Run `flashinfer_like.causal_conv1d` on sequences that are split among ranks.

    Each rank passes an equal, contiguous slice of T tokens, in the order of the group's ranks. The
    results are those of one process on all the tokens, up to rounding. Every rank must make the
    same call, and must run the backward pass if any does. The gradients of weight, bias and
    initial_state are this rank's part, and sum over the ranks to the whole.

    The call writes in place only to `output` and `output_state`, and refuses both when an input
    requires grad. Dtypes, limits and defaults are those of the plain function, whose help explains
    each argument.

    Args:
        x, output: [T, C], this rank's slice. It may be shorter than the filter.
        weight, bias: [C, W] and [C], the same on every rank.
        activation: "silu" or None.
        initial_state, output_state: [N, C, W - 1], for all sequences and the same on every rank.
        cu_seqlens: [N + 1] offsets into the tokens of all ranks, the same on every rank. None means
            one sequence.
        has_initial_state: Bool [N]. False starts that sequence from zeros.
        output_final_state: Return the final states too.
        group: A `ProcessGroup`. None means all ranks.
        state_indices, output_state_indices, state_checkpoints, checkpoint_cu_starts,
            checkpoint_every_n_tokens, checkpoint_state_indices, prefix_lens, num_accepted_tokens,
            intermediate_states_buffer, intermediate_state_indices, verify_parents, token_counts,
            token_indices, null_block_id: Not supported across ranks. Anything but the default
            raises.

    Returns:
        This rank's slice of the output, [T, C]. With `output_final_state`, that and the final
        states of all sequences.

    Raises:
        TypeError, ValueError: An argument is wrong. No collective has been started.
    """
    return _conv.run(given, group)
