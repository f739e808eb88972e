"""The two steps around a delta rule: the short causal convolution, and the gated RMS norm.

Both are differentiable, sum in fp32, and read strided views of a fused projection in place.
docs/layer.md has the full rules.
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
    """Convolve each channel of each sequence with its own filter, without synchronising.

    A state is a sequence's last W - 1 inputs, oldest first. The keywords for states, slots and
    checkpoints are those of `chunk_gated_delta_rule`, and the ones for drafts are those of
    `gated_delta_rule_mtp`. To update a pool, pass it as `initial_state` and `output_state`.

    Args:
        x: [T, C].
        weight: [C, W], with W from 2 to 4. The last tap is the current token's.
        bias: [C].
        activation: "silu" or None.
        cu_seqlens: [N + 1] offsets. None is one sequence, and decode has offsets 0, 1, 2, ...
        initial_state, output_state, state_checkpoints: [rows, C, W - 1], with any strides.
        num_accepted_tokens: [N]. The states are then [rows, C, W - 1 + drafts]: a sequence reads
            from entry `accepted - 1` on, and leaves the inputs that any count will need.
        intermediate_states_buffer: [rows, steps, C, W - 1], for the state after each token.

    Returns:
        The output [T, C], or (output, final_state) if `output_final_state` is true.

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

    Args:
        x: [..., D]. Three axes, such as [T, H, D], take the least host time.
        gate: In x's shape and dtype.
        weight: [D].
        eps: Added to the mean square.
        activation: f, which is "silu" or "sigmoid".
        output: In x's shape and dtype, to write into.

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
