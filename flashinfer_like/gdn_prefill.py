"""Gated DeltaNet prefill: the public functions."""

from typing import Any

from torch import Tensor

from flashinfer_like._core.host_offsets import HostOffsets
from flashinfer_like.delta.prefill import Result, warn
from flashinfer_like.delta.prepared import PreparedPrefill, takes_arguments_of
from flashinfer_like.dispatch import UseCp
from flashinfer_like.gdn.prefill import OUTPUT, OUTPUT_STATE, PREFILL

__all__ = ["PreparedPrefill", "chunk_gated_delta_rule", "prepare_gdn_prefill"]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    output: Tensor | None = None,
    output_state: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    use_cp: UseCp = "auto",
    state_indices: Tensor | None = None,
    _cp_chunk_len: int | None = None,
    backend: str = "auto",
    max_seqlen: int | None = None,
    *,
    gate_domain: str = "linear",
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    beta_is_logit: bool = False,
    cu_seqlens_cpu: HostOffsets | None = None,
    output_state_indices: Tensor | None = None,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    batch_invariant: bool = False,
    has_initial_state: Tensor | None = None,
    use_affine_split: bool = False,
    _affine_split_count: None = None,
    train_states: None = None,
) -> Result:
    """Run the gated delta rule over packed sequences, without synchronising.

    For each sequence and head, with a state S of shape [V, K]:

        S = alpha_t * S;   S += beta_t * (v_t - S k_t) k_t^T;   o_t = scale * S q_t

    T is the token count, N the sequence count and H the larger of q's and v's head counts.
    docs/api.md has the full rules. On the CPU, and on sm_90a with head size 128, it is
    differentiable in every floating input, if no `output`, `output_state`, slots or checkpoints are
    given: see docs/training.md.

    Args:
        q, k, v: [T, heads, head size]. k has as many heads as q or as v.
        g, beta: [T, H]; alpha in [0, 1] and beta in [0, 2]. None means ones.
        scale: None or 0 means K ** -0.5. It may be a 0-d CPU tensor.
        initial_state: [N, H, V, K], or a pool [slots, H, V, K] with `state_indices`.
        output_final_state: Return the final state too.
        cu_seqlens: [N + 1] offsets; None means one sequence. Rows outside them come out as zeros.
        use_qk_l2norm_in_kernel: Normalise the rows of q and k.
        output: [T, H, V], to write into.
        output_state: Receives the final states. It may be `initial_state`.
        state_checkpoints: [rows, H, V, K]; receives states from inside the sequences.
        checkpoint_cu_starts: [N + 1]; each sequence's first checkpoint entry.
        checkpoint_every_n_tokens: A multiple of 64; 0 takes no checkpoints.
        use_cp: Whether long sequences are cut across SMs (context parallelism).
        state_indices: [N] slots to read and write. -1 reads zeros and writes nothing.
        _cp_chunk_len: Cut at exactly the multiples of this multiple of 64.
        backend: "auto", or its synonyms "flashinfer" and "cake_gdn". "portable" forces the CUDA
            kernel that serves every card and head size.
        max_seqlen: A hint for choosing the route. A wrong or missing one costs only time.
        gate_domain: "linear" if g is alpha, "log" if it is log(alpha).
        use_gate_in_kernel: g is raw, and log(alpha) = -exp(A_log) * softplus(g + dt_bias).
        A_log, dt_bias: [H], for raw gates.
        beta_is_logit: Apply a sigmoid to beta.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, which gives the exact `max_seqlen`.
        output_state_indices: [N] slots to write instead of `state_indices`.
        checkpoint_state_indices: The row of `state_checkpoints` for each entry; -1 skips it.
        prefix_lens: [N] tokens seen before this call, so that checkpoints fall on absolute
            positions.
        batch_invariant: Give each sequence the same bits whatever shares its batch.
        has_initial_state: Bool [N]; False starts that sequence from zeros.
        use_affine_split, _affine_split_count, train_states: FlashInfer's, and not offered. Anything
            but the default raises.

    Returns:
        The output [T, H, V], or (output, final_state) if `output_final_state` is true.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if use_affine_split or _affine_split_count is not None or train_states is not None:
        _refuse_extras(use_affine_split, _affine_split_count, train_states)
    if (
        batch_invariant is True
        and output_state is None
        and initial_state is not None
        and output_final_state is False
    ):
        # FlashInfer would update it in place.
        warn("output_state is None, so initial_state is not updated; pass it as both")
    # In the order of gdn.signatures.PREFILL.
    tensors = (
        q, k, v, output, g, beta, A_log, dt_bias,
        cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, output_state, state_checkpoints,
        checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
    )  # fmt: skip
    options = (
        scale, output_final_state, use_qk_l2norm_in_kernel, checkpoint_every_n_tokens, use_cp,
        _cp_chunk_len, backend, gate_domain, use_gate_in_kernel, beta_is_logit, batch_invariant,
    )  # fmt: skip
    done = PREFILL.run(tensors, options, max_seqlen, cu_seqlens_cpu)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if output_final_state else done[OUTPUT]
    return result


def _refuse_extras(split: object, split_count: object, train_states: object) -> None:
    if split or split_count is not None:
        name = "use_affine_split" if split else "_affine_split_count"
        raise TypeError(f"{name} is not offered; use_cp=True cuts long sequences exactly")
    if train_states is not None:
        raise TypeError("train_states is not offered; state_checkpoints can hold such states")


@takes_arguments_of(chunk_gated_delta_rule)
def prepare_gdn_prefill(given: dict[str, Any]) -> PreparedPrefill:
    """Check, plan, compile and allocate for a call of `chunk_gated_delta_rule`, and stop there.

    None of the caller's tensors is written. Each `run()` of the result reads their current
    contents, offsets and slots included, allocates nothing, can be captured in a CUDA graph and
    returns the same result tensors. It owns one workspace, so its runs must not overlap in time.
    A run raises ValueError if `set_` or `resize_` has changed a tensor's layout.
    """
    _refuse_extras(given["use_affine_split"], given["_affine_split_count"], given["train_states"])
    return PreparedPrefill(PREFILL, given)
