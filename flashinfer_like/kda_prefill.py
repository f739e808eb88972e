"""Prefill for the delta rules whose gates differ by channel: GDN-2, and Kimi Linear's KDA."""

from typing import Any

from torch import Tensor

from flashinfer_like._core.host_offsets import HostOffsets
from flashinfer_like.delta.prefill import Result, warn
from flashinfer_like.delta.prepared import PreparedPrefill, takes_arguments_of
from flashinfer_like.dispatch import UseCp
from flashinfer_like.kda.gates import bias_by_head
from flashinfer_like.kda.prefill import OUTPUT, OUTPUT_STATE, PREFILL

__all__ = ["chunk_gated_delta_rule2", "chunk_kda", "prepare_gdn2_prefill", "prepare_kda_prefill"]


def chunk_gated_delta_rule2(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    w: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    output: Tensor | None = None,
    output_state: Tensor | None = None,
    *,
    state_indices: Tensor | None = None,
    max_seqlen: int | None = None,
    backend: str = "auto",
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    beta_is_logit: bool = False,
    cu_seqlens_cpu: HostOffsets | None = None,
    has_initial_state: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    use_cp: UseCp = False,
    _cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
) -> Result:
    """Run GDN-2, whose decay, erase and write gates differ by channel, over packed sequences.

    For each sequence and head, with a state S of shape [V, K]:

        S = S diag(exp(g_t));   S += (w_t * v_t - S (beta_t * k_t)) k_t^T;   o_t = scale * S q_t

    T is the token count, N the sequence count, and H the larger of q's and v's head counts. On
    CUDA, K is 64 or 128 and V is 64, 128 or 256. The CPU takes any size up to 256. Offsets and
    indices have any integer dtype. States are fp32, bf16, fp16 or fp8, with any strides.

    The call never synchronises, and can be captured in a CUDA graph. It writes in place only to
    `output`, `output_state` and `state_checkpoints`. It has a backward pass on every device, for q,
    k, v, g, beta, w, initial_state, A_log and dt_bias. When one of those requires grad, the call
    refuses `output`, `output_state`, slot indices and checkpoints.

    Args:
        q, k, v: [T, heads, K], [T, heads, K] and [T, heads, V], all bf16 or all fp16. The CPU also
            takes fp32. H is a multiple of each head count, and k has as many heads as q or as v.
        g: [T, H, K] in fp32, bf16 or fp16: the log decay, from -inf to 0. None means no decay.
        beta: [T, H, K], the erase gate, from 0 to 2. None means ones. It is converted to q's dtype
            if it has another.
        w: [T, H, V], the write gate, with the same range, default and dtype.
        scale: None or 0 means K ** -0.5.
        initial_state: [N, H, V, K], or a pool [slots, H, V, K] with `state_indices`. None means
            zeros.
        output_final_state: Write the final states, and return them too.
        cu_seqlens: [N + 1] offsets of the sequences. None means one sequence. Output rows outside
            every sequence are zeros.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        output: [T, H, V] in q's dtype, to write into. None allocates it.
        output_state: [N, H, V, K] or a pool, written only with `output_final_state`. It may be
            `initial_state`. None allocates states in `initial_state`'s dtype, or else in fp32.
            Writing to slots needs this argument.
        state_indices: [N] slots to read in `initial_state` and to write in `output_state`. Slot -1
            reads zeros and writes nothing. None gives row n to sequence n.
        max_seqlen: The longest length, as a hint. A wrong one, or None, can only cost time.
        backend: FlashInfer's argument. It must be "auto".
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`.
        A_log, dt_bias: [H], and [H, K] or [H * K], in fp32, bf16 or fp16. They are only for
            `use_gate_in_kernel`, which needs A_log. A dt_bias of None means zeros.
        lower_bound: None, or a negative number with `use_gate_in_kernel`. The log decay is then
            `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        beta_is_logit: Apply a sigmoid to beta first. It is not applied to w.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, or None. It only supplies `max_seqlen`.
        has_initial_state: Bool [N]. False starts that sequence from zeros. None means all True.
        output_state_indices: [N] slots to write. None means `state_indices`.
        state_checkpoints: [rows, H, V, K], which receives states from inside the sequences, or
            None.
        checkpoint_cu_starts: [N + 1], each sequence's first checkpoint entry. Checkpoints need it.
        checkpoint_every_n_tokens: The distance between checkpoints, a multiple of 64. 0 saves none.
        checkpoint_state_indices: [entries], the row of `state_checkpoints` for each entry, or -1 to
            skip it. None puts entry e in row e.
        prefix_lens: [N] tokens that earlier calls consumed, so that checkpoints fall on multiples
            of the absolute position. None means zeros.
        use_cp: Whether a GPU splits long sequences among SMs: False, True or "auto". Pass "auto"
            for long sequences with few heads. The last bits then depend on the batch and on
            `max_seqlen`.
        _cp_chunk_len: A multiple of 64, at whose multiples the sequences are cut unless `use_cp` is
            False. None leaves the choice to the library.
        batch_invariant: Give each sequence the same bits whatever else is in the batch. It
            overrides `use_cp` and `_cp_chunk_len`.

    Returns:
        The output, [T, H, V] in q's dtype, or (output, final_state) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    _check_backend(backend)
    # In the order of kda.signatures.PREFILL.
    tensors = (
        q, k, v, output, g, beta, w, None, A_log, bias_by_head(dt_bias, k),
        cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, _kept(output_state, output_final_state), state_checkpoints,
        checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
    )  # fmt: skip
    options = (
        scale, output_final_state, use_qk_l2norm_in_kernel, checkpoint_every_n_tokens, use_cp,
        _cp_chunk_len, use_gate_in_kernel, lower_bound, beta_is_logit, batch_invariant,
    )  # fmt: skip
    done = PREFILL.run(tensors, options, max_seqlen, cu_seqlens_cpu)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if output_final_state else done[OUTPUT]
    return result


def chunk_kda(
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
    *,
    state_indices: Tensor | None = None,
    max_seqlen: int | None = None,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    beta_is_logit: bool = False,
    cu_seqlens_cpu: HostOffsets | None = None,
    has_initial_state: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    use_cp: UseCp = False,
    _cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
) -> Result:
    """Run Kimi Delta Attention (KDA), whose decay differs by channel, over packed sequences.

    For each sequence and head, with a state S of shape [V, K]:

        S = S diag(exp(g_t));   S += beta_t * (v_t - S k_t) k_t^T;   o_t = scale * S q_t

    T is the token count, N the sequence count, and H the larger of q's and v's head counts. On
    CUDA, K is 64 or 128 and V is 64, 128 or 256. The CPU takes any size up to 256. Offsets and
    indices have any integer dtype. States are fp32, bf16, fp16 or fp8, with any strides.

    The call never synchronises, and can be captured in a CUDA graph. It writes in place only to
    `output`, `output_state` and `state_checkpoints`. It has a backward pass on every device, for q,
    k, v, g, beta, initial_state, A_log and dt_bias. When one of those requires grad, the call
    refuses `output`, `output_state`, slot indices and checkpoints.

    Args:
        q, k, v: [T, heads, K], [T, heads, K] and [T, heads, V], all bf16 or all fp16. The CPU also
            takes fp32. H is a multiple of each head count, and k has as many heads as q or as v.
        g: [T, H, K] in fp32, bf16 or fp16: the log decay, from -inf to 0. None means no decay.
        beta: [T, H] in fp32, bf16 or fp16, from 0 to 2. None means ones.
        scale: None or 0 means K ** -0.5.
        initial_state: [N, H, V, K], or a pool [slots, H, V, K] with `state_indices`. None means
            zeros.
        output_final_state: Write the final states, and return them too.
        cu_seqlens: [N + 1] offsets of the sequences. None means one sequence. Output rows outside
            every sequence are zeros.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        output: [T, H, V] in q's dtype, to write into. None allocates it.
        output_state: [N, H, V, K] or a pool, written only with `output_final_state`. It may be
            `initial_state`. None allocates states in `initial_state`'s dtype, or else in fp32.
            Writing to slots needs this argument.
        state_indices: [N] slots to read in `initial_state` and to write in `output_state`. Slot -1
            reads zeros and writes nothing. None gives row n to sequence n.
        max_seqlen: The longest length, as a hint. A wrong one, or None, can only cost time.
        use_gate_in_kernel: g is a raw gate, and the log decay is
            `-exp(A_log) * softplus(g + dt_bias)`.
        A_log, dt_bias: [H], and [H, K] or [H * K], in fp32, bf16 or fp16. They are only for
            `use_gate_in_kernel`, which needs A_log. A dt_bias of None means zeros.
        lower_bound: None, or a negative number with `use_gate_in_kernel`. The log decay is then
            `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        beta_is_logit: Apply a sigmoid to beta first.
        cu_seqlens_cpu: A host copy of `cu_seqlens`, or None. It only supplies `max_seqlen`.
        has_initial_state: Bool [N]. False starts that sequence from zeros. None means all True.
        output_state_indices: [N] slots to write. None means `state_indices`.
        state_checkpoints: [rows, H, V, K], which receives states from inside the sequences, or
            None.
        checkpoint_cu_starts: [N + 1], each sequence's first checkpoint entry. Checkpoints need it.
        checkpoint_every_n_tokens: The distance between checkpoints, a multiple of 64. 0 saves none.
        checkpoint_state_indices: [entries], the row of `state_checkpoints` for each entry, or -1 to
            skip it. None puts entry e in row e.
        prefix_lens: [N] tokens that earlier calls consumed, so that checkpoints fall on multiples
            of the absolute position. None means zeros.
        use_cp: Whether a GPU splits long sequences among SMs: False, True or "auto". Pass "auto"
            for long sequences with few heads. The last bits then depend on the batch and on
            `max_seqlen`.
        _cp_chunk_len: A multiple of 64, at whose multiples the sequences are cut unless `use_cp` is
            False. None leaves the choice to the library.
        batch_invariant: Give each sequence the same bits whatever else is in the batch. It
            overrides `use_cp` and `_cp_chunk_len`.

    Returns:
        The output, [T, H, V] in q's dtype, or (output, final_state) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    # In the order of kda.signatures.PREFILL.
    tensors = (
        q, k, v, output, g, None, None, beta, A_log, bias_by_head(dt_bias, k),
        cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, _kept(output_state, output_final_state), state_checkpoints,
        checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
    )  # fmt: skip
    options = (
        scale, output_final_state, use_qk_l2norm_in_kernel, checkpoint_every_n_tokens, use_cp,
        _cp_chunk_len, use_gate_in_kernel, lower_bound, beta_is_logit, batch_invariant,
    )  # fmt: skip
    done = PREFILL.run(tensors, options, max_seqlen, cu_seqlens_cpu)
    result: Result = (done[OUTPUT], done[OUTPUT_STATE]) if output_final_state else done[OUTPUT]
    return result


@takes_arguments_of(chunk_gated_delta_rule2)
def prepare_gdn2_prefill(given: dict[str, Any]) -> PreparedPrefill:
    """Check, plan, compile and allocate for a call of `chunk_gated_delta_rule2`, to run it later.

    It writes none of the caller's tensors. Each `run()` of the result reads their current contents,
    offsets and slots included, and writes `output`, `output_state` and `state_checkpoints` in
    place. A run allocates nothing, can be captured in a CUDA graph, and has no backward pass. The
    object owns one workspace, so its runs must not overlap in time. A run raises ValueError if
    `set_` or `resize_` has changed a tensor's layout.

    The arguments and defaults are those of `chunk_gated_delta_rule2`, whose help explains each one.
    There are T tokens, N sequences and H heads of sizes K and V.

    Args:
        q, k, v, output: [T, heads, K or V], all bf16 or all fp16. The CPU also takes fp32.
        g: [T, H, K] in fp32, bf16 or fp16.
        beta, w: [T, H, K] and [T, H, V], best in q's dtype.
        A_log, dt_bias: [H], and [H, K] or [H * K], in fp32, bf16 or fp16.
        initial_state, output_state, state_checkpoints: [rows, H, V, K] in fp32, bf16, fp16 or fp8.
        cu_seqlens, cu_seqlens_cpu, checkpoint_cu_starts: [N + 1] integer offsets.
        state_indices, output_state_indices, prefix_lens: [N] integers.
        checkpoint_state_indices: [entries] integers.
        has_initial_state: Bool [N].
        scale, use_qk_l2norm_in_kernel, use_gate_in_kernel, lower_bound, beta_is_logit: How the
            inputs are read.
        output_final_state, checkpoint_every_n_tokens: Which states are kept.
        use_cp, _cp_chunk_len, backend, max_seqlen, batch_invariant: How the launch is planned.

    Returns:
        A `PreparedPrefill`. Its `run()` returns the same tensors each time: the output [T, H, V],
        or (output, final_state) with `output_final_state`. Its `plan` describes the launch.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    _check_backend(given["backend"])
    return _prepare(given, erase_gate=given["beta"], write_gate=given["w"], beta=None)


@takes_arguments_of(chunk_kda)
def prepare_kda_prefill(given: dict[str, Any]) -> PreparedPrefill:
    """Check, plan, compile and allocate for a call of `chunk_kda`, to run it later.

    It writes none of the caller's tensors. Each `run()` of the result reads their current contents,
    offsets and slots included, and writes `output`, `output_state` and `state_checkpoints` in
    place. A run allocates nothing, can be captured in a CUDA graph, and has no backward pass. The
    object owns one workspace, so its runs must not overlap in time. A run raises ValueError if
    `set_` or `resize_` has changed a tensor's layout.

    The arguments and defaults are those of `chunk_kda`, whose help explains each one. There are T
    tokens, N sequences and H heads of sizes K and V.

    Args:
        q, k, v, output: [T, heads, K or V], all bf16 or all fp16. The CPU also takes fp32.
        g: [T, H, K] in fp32, bf16 or fp16.
        beta: [T, H] in fp32, bf16 or fp16.
        A_log, dt_bias: [H], and [H, K] or [H * K], in fp32, bf16 or fp16.
        initial_state, output_state, state_checkpoints: [rows, H, V, K] in fp32, bf16, fp16 or fp8.
        cu_seqlens, cu_seqlens_cpu, checkpoint_cu_starts: [N + 1] integer offsets.
        state_indices, output_state_indices, prefix_lens: [N] integers.
        checkpoint_state_indices: [entries] integers.
        has_initial_state: Bool [N].
        scale, use_qk_l2norm_in_kernel, use_gate_in_kernel, lower_bound, beta_is_logit: How the
            inputs are read.
        output_final_state, checkpoint_every_n_tokens: Which states are kept.
        use_cp, _cp_chunk_len, max_seqlen, batch_invariant: How the launch is planned.

    Returns:
        A `PreparedPrefill`. Its `run()` returns the same tensors each time: the output [T, H, V],
        or (output, final_state) with `output_final_state`. Its `plan` describes the launch.

    Raises:
        TypeError, ValueError: An argument is wrong.
    """
    return _prepare(given, erase_gate=None, write_gate=None)


def _prepare(given: dict[str, Any], **named: Tensor | None) -> PreparedPrefill:
    named["dt_bias"] = bias_by_head(given["dt_bias"], given["k"])
    named["output_state"] = _kept(given["output_state"], given["output_final_state"], 6)
    return PreparedPrefill(PREFILL, given, **named)


def _check_backend(backend: str) -> None:
    if backend != "auto":
        raise ValueError(f"backend is {backend!r}; it must be 'auto'")


def _kept(output_state: Tensor | None, final_state: bool, stacklevel: int = 4) -> Tensor | None:
    if output_state is not None and not final_state:
        warn("output_state is not written, since output_final_state is False", stacklevel)
        return None
    return output_state
