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
    """Run the gated delta rule (Gated DeltaNet prefill) over packed sequences.

    For each sequence and head, with a state S of shape [V, K]:

        S = alpha_t * S;   S += beta_t * (v_t - S k_t) k_t^T;   o_t = scale * S q_t

    T is the token count, N the sequence count, and H the larger of q's and v's head counts. The
    head sizes K and V are at most 256, and on CUDA multiples of 32. Offsets and indices have any
    integer dtype. States are fp32, bf16, fp16 or fp8 (e4m3fn or e5m2), with any strides.

    The call never synchronises, and can be captured in a CUDA graph. It writes in place only to
    `output`, `output_state` and `state_checkpoints`. It has a backward pass on every device, for q,
    k, v, g, beta, initial_state, A_log and dt_bias. When one of those requires grad, the call
    refuses `output`, `output_state`, slot indices and checkpoints.

    Args:
        q, k, v: [T, heads, K], [T, heads, K] and [T, heads, V], all bf16 or all fp16. The CPU also
            takes fp32. H is a multiple of each head count, and k has as many heads as q or as v.
        g: [T, H] in fp32, bf16 or fp16: the decay alpha, from 0 to 1. None means no decay.
        beta: [T, H] in fp32, bf16 or fp16, from 0 to 2. None means ones.
        scale: A number or a 0-d CPU tensor. None or 0 means K ** -0.5.
        initial_state: [N, H, V, K], or a pool [slots, H, V, K] with `state_indices`. None means
            zeros.
        output_final_state: Return the final states too.
        cu_seqlens: [N + 1] offsets of the sequences. None means one sequence. Output rows outside
            every sequence are zeros.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        output: [T, H, V] in q's dtype, to write into. None allocates it.
        output_state: [N, H, V, K] or a pool, which receives the final states whenever it is given.
            It may be `initial_state`. With None and `output_final_state`, the call allocates fp32
            states, unless slot indices are given: those need this argument.
        state_checkpoints: [rows, H, V, K], which receives states from inside the sequences. With
            slot indices, it may be the pool. None saves none.
        checkpoint_cu_starts: [N + 1]. Checkpoint j of sequence n is entry
            `checkpoint_cu_starts[n] + j`. Checkpoints need it.
        checkpoint_every_n_tokens: The distance between checkpoints, a multiple of 64. 0 saves none.
        use_cp: Whether a GPU cuts long sequences into segments that run on different SMs (context
            parallelism): True, False, or "auto" to cut where that should be faster.
        state_indices: [N] slots to read in `initial_state` and to write in `output_state`. Slot -1
            reads zeros and writes nothing. None gives row n to sequence n.
        _cp_chunk_len: A multiple of 64, at whose multiples the sequences are cut. None leaves the
            choice to the library.
        backend: "auto", or its synonyms "flashinfer" and "cake_gdn". "portable" replaces the Hopper
            kernel with the CUDA kernel that serves every card and head size.
        max_seqlen: The longest length, as a hint. A wrong one, or None, can only cost time.
        gate_domain: "linear" if g is alpha, or "log" if it is log(alpha).
        use_gate_in_kernel: g is a raw gate, and log(alpha) is
            `-exp(A_log) * softplus(g + dt_bias)`.
        A_log, dt_bias: [H] in fp32, bf16 or fp16 with `use_gate_in_kernel`, and otherwise None.
        beta_is_logit: Apply a sigmoid to beta first.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, as a tensor or a sequence of ints, or None. It
            only supplies `max_seqlen`.
        output_state_indices: [N] slots to write. None means `state_indices`.
        checkpoint_state_indices: [entries], the row of `state_checkpoints` for each entry, or -1 to
            skip it. None puts entry e in row e.
        prefix_lens: [N] tokens that earlier calls consumed, so that checkpoints fall on multiples
            of the absolute position. None means zeros.
        batch_invariant: Give each sequence the same bits whatever else is in the batch. It
            overrides `use_cp` and `_cp_chunk_len`.
        has_initial_state: Bool [N]. False starts that sequence from zeros. None means all True.
        use_affine_split, _affine_split_count, train_states: FlashInfer's arguments, which are not
            supported. Anything but the default raises.

    Returns:
        The output, [T, H, V] in q's dtype, or (output, final_state) with `output_final_state`.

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
    """Check, plan, compile and allocate for a call of `chunk_gated_delta_rule`, to run it later.

    It writes none of the caller's tensors. Each `run()` of the result reads their current contents,
    offsets and slots included, and writes `output`, `output_state` and `state_checkpoints` in
    place. A run allocates nothing, can be captured in a CUDA graph, and has no backward pass. The
    object owns one workspace, so its runs must not overlap in time. A run raises ValueError if
    `set_` or `resize_` has changed a tensor's layout.

    The arguments and defaults are those of `chunk_gated_delta_rule`, whose help explains each one.
    There are T tokens, N sequences and H heads of sizes K and V.

    Args:
        q, k, v, output: [T, heads, K or V], all bf16 or all fp16. The CPU also takes fp32.
        g, beta: [T, H] in fp32, bf16 or fp16.
        A_log, dt_bias: [H] in fp32, bf16 or fp16.
        initial_state, output_state, state_checkpoints: [rows, H, V, K] in fp32, bf16, fp16 or fp8.
        cu_seqlens, cu_seqlens_cpu, checkpoint_cu_starts: [N + 1] integer offsets.
        state_indices, output_state_indices, prefix_lens: [N] integers.
        checkpoint_state_indices: [entries] integers.
        has_initial_state: Bool [N].
        scale, use_qk_l2norm_in_kernel, gate_domain, use_gate_in_kernel, beta_is_logit: How the
            inputs are read.
        output_final_state, checkpoint_every_n_tokens: Which states are kept.
        use_cp, _cp_chunk_len, backend, max_seqlen, batch_invariant: How the launch is planned.
        use_affine_split, _affine_split_count, train_states: Not supported.

    Returns:
        A `PreparedPrefill`. Its `run()` returns the same tensors each time: the output [T, H, V],
        or (output, final_state) with `output_final_state`. Its `plan` describes the launch.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    _refuse_extras(given["use_affine_split"], given["_affine_split_count"], given["train_states"])
    return PreparedPrefill(PREFILL, given)
