"""The two steps around a delta rule: the short causal convolution, and the gated RMS norm.

Both are differentiable, sum in fp32, and read strided views of a fused projection in place.
"""

import math

from torch import Tensor

from flashinfer_like._core.boundary import is_plain
from flashinfer_like.conv import passes as conv
from flashinfer_like.norm import passes as norm

__all__ = ["causal_conv1d", "gated_rms_norm"]


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = "silu",
    cu_seqlens: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    output: Tensor | None = None,
    output_state: Tensor | None = None,
    state_indices: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    state_checkpoints: Tensor | None = None,
    checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0,
    checkpoint_state_indices: Tensor | None = None,
    prefix_lens: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    intermediate_states_buffer: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    verify_parents: Tensor | None = None,
    token_counts: Tensor | None = None,
    token_indices: Tensor | None = None,
    null_block_id: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """Convolve each channel of each packed sequence with its own short causal filter.

        output[t] = activation(bias + the sum over j of weight[:, j] * x[t - (W - 1) + j])

    There are T tokens, N sequences, C channels and W taps. A state holds a sequence's last W - 1
    inputs, oldest first, in fp32, bf16 or fp16 with any strides. Offsets, counts and indices have
    any integer dtype. Sums are fp32.

    The call never synchronises, and can be captured in a CUDA graph. It writes in place only to
    `output`, `output_state`, `state_checkpoints` and `intermediate_states_buffer`. It has a
    backward pass for x, weight, bias and initial_state. When one of those requires grad, the call
    refuses those four buffers, slot indices and the tables of speculation.

    Args:
        x: [T, C] in bf16 or fp16. The CPU also takes fp32. On CUDA, C is a multiple of 8.
        weight: [C, W] in fp32, bf16 or fp16, with W from 2 to 4. The last tap is the current
            token's.
        bias: [C] in fp32, bf16 or fp16. None means zeros.
        activation: "silu" or None.
        cu_seqlens: [N + 1] offsets. None means one sequence, and a decode step has 0, 1, 2 and so
            on. Output rows outside every sequence are zeros.
        initial_state: [N, C, W - 1], or a pool [slots, C, W - 1] with `state_indices`. None means
            zeros.
        output_final_state: Return the final states too.
        output: [T, C] in x's dtype, to write into. None allocates it.
        output_state: [N, C, W - 1] or a pool, which receives the final states whenever it is given.
            It may be `initial_state`. With None and `output_final_state`, the call allocates states
            in x's dtype, unless slot indices are given: those need this argument.
        state_indices: [N] slots to read and write. Slot -1 reads zeros and writes nothing, and with
            a table of speculation its output is zeros. None gives row n to sequence n.
        has_initial_state: Bool [N]. False starts that sequence from zeros. None means all True.
        output_state_indices: [N] slots to write. None means `state_indices`.
        state_checkpoints: [rows, C, W - 1], which receives states from inside the sequences, or
            None. It excludes the tables of speculation.
        checkpoint_cu_starts: [N + 1], each sequence's first checkpoint entry. Checkpoints need it.
        checkpoint_every_n_tokens: The distance between checkpoints. 0 saves none.
        checkpoint_state_indices: [entries], the row of `state_checkpoints` for each entry, or -1 to
            skip it. None puts entry e in row e.
        prefix_lens: [N] tokens that earlier calls consumed, so that checkpoints fall on multiples
            of the absolute position. None means zeros.
        num_accepted_tokens: [N], for vLLM's form of speculation, or None. The states are then
            [rows, C, W - 1 + drafts]. Sequence n reads its W - 1 inputs from entry
            `num_accepted_tokens[n] - 1` on, and leaves the inputs that any next count will need.
        intermediate_states_buffer: [rows, steps, C, W - 1], which receives the state after each
            token, or None.
        intermediate_state_indices: [N] rows of `intermediate_states_buffer`, where -1 keeps
            nothing. None gives row n to sequence n.
        verify_parents: [N, steps] for a tree of drafts: the earlier token that each one follows, or
            -1 for the initial state. None means a chain.
        token_counts: [N], how many of its tokens each sequence takes. Its later outputs are zeros.
            None takes all.
        token_indices: [N, steps], the tokens to take, in order, where -1 takes none. Output row j
            is that of step j. It excludes `verify_parents`. None takes them as they stand.
        null_block_id: A slot that counts as -1, such as vLLM's 0.

    Returns:
        The output, [T, C] in x's dtype, or (output, final_state) with `output_final_state`.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if activation is not None and activation != "silu":
        raise ValueError(f"activation is {activation!r}; it must be 'silu' or None")
    # In the order of conv.signatures.LONG.
    tensors = (
        x, weight, bias, output, cu_seqlens, state_indices, output_state_indices, has_initial_state,
        initial_state, output_state,
        state_checkpoints, checkpoint_cu_starts, checkpoint_state_indices, prefix_lens,
        num_accepted_tokens, intermediate_states_buffer, intermediate_state_indices,
        verify_parents, token_counts, token_indices,
    )  # fmt: skip
    options = (activation or "none", output_final_state, checkpoint_every_n_tokens, null_block_id)
    done = (conv.FORWARD if num_accepted_tokens is None else conv.LONG).run(tensors, options)
    result: Tensor = done[conv.OUTPUT]
    return (result, done[conv.OUTPUT_STATE]) if output_final_state else result


def gated_rms_norm(
    x: Tensor,
    gate: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    activation: str = "silu",
    output: Tensor | None = None,
) -> Tensor:
    """Return `x * rsqrt(mean(x^2) + eps) * weight * f(gate)`, with the mean over the last axis.

    It computes in fp32 and rounds once. It never synchronises, and writes in place only to
    `output`. It has a backward pass for x, gate and weight, and refuses `output` when one of those
    requires grad.

    Args:
        x: [..., D] in bf16 or fp16. The CPU also takes fp32. On CUDA, D is a multiple of 8 up to
            8192. Three axes, such as [T, H, D], take the least host time.
        gate: In x's shape and dtype.
        weight: [D] in fp32, bf16 or fp16.
        eps: Added to the mean square. It must not be negative.
        activation: f, which is "silu" or "sigmoid".
        output: In x's shape and dtype, to write into. None allocates it.

    Returns:
        The output, in x's shape and dtype.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if not isinstance(x, Tensor) or x.ndim == 3:
        tensors = (x, gate, weight, output, None, None, None, None)
        result: Tensor = norm.FORWARD.run(tensors, (eps, activation))[norm.OUTPUT]
        return result
    for name, rows in ("x", x), ("gate", gate), ("output", x if output is None else output):
        is_plain(name, rows)
        if rows.ndim == 0 or rows.shape != x.shape:
            raise ValueError(f"{name} has shape {list(rows.shape)}; it must be [..., D], as x is")
    # One axis stays apart, so that heads within a wider row are still a view.
    outer, heads = (x.shape[:-2], x.shape[-2]) if x.ndim > 3 else (x.shape[:-1], 1)
    shape = (math.prod(outer), heads, x.shape[-1])
    target, in_place = None, output is not None and (x.ndim < 3 or output.is_contiguous())
    if output is not None:
        target = output.view(shape) if in_place else output.new_empty(shape)
    result = gated_rms_norm(
        x.reshape(shape), gate.reshape(shape), weight, eps, activation=activation, output=target
    ).view(x.shape)
    if output is None:
        return result
    return output if in_place else output.copy_(result)
