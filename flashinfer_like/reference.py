"""The gated delta rule in float64 PyTorch, to check the kernels against. It is not a backend."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

_CHUNK = 64
_BATCH_ELEMENTS = 2**26  # bounds the float64 temporaries of one batch of sequences
_LOG_FLOOR = -1000.0  # its exp is exactly 0 in float64, and differences stay finite


@torch.no_grad()
def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    cu_seqlens: Tensor | Sequence[int] | None = None,
    *,
    use_qk_l2norm_in_kernel: bool = False,
    gate_domain: str = "linear",
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    beta_is_logit: bool = False,
    chunked: bool = True,
) -> tuple[Tensor, Tensor]:
    """Compute `chunk_gated_delta_rule` in float64 PyTorch, on any device, to check a result.

    For each sequence and head, with a state S of shape [V, K]:

        S = alpha_t * S;   S += beta_t * (v_t - S k_t) k_t^T;   o_t = scale * S q_t

    T is the token count, N the sequence count, and H the larger of q's and v's head counts. The
    inputs may have any floating dtype. The function writes none of its arguments and records no
    gradients. It reads the offsets on the host, so it synchronises.

    Args:
        q, k, v: [T, heads, K], [T, heads, K] and [T, heads, V]. H is a multiple of each head count.
        g: [T, H], the decay alpha. None means no decay.
        beta: [T, H]. None means ones.
        scale: None or 0 means K ** -0.5.
        initial_state: [N, H, V, K], in the order of the sequences. None means zeros.
        cu_seqlens: [N + 1] offsets, as a tensor or a sequence of ints. None means one sequence.
        use_qk_l2norm_in_kernel: Scale each row x of q and k by `rsqrt(sum(x^2) + 1e-6)` first.
        gate_domain: "linear" if g is alpha, or "log" if it is log(alpha).
        use_gate_in_kernel: g is a raw gate, and log(alpha) is
            `-exp(A_log) * softplus(g + dt_bias)`.
        A_log, dt_bias: [H], which `use_gate_in_kernel` needs.
        beta_is_logit: Apply a sigmoid to beta first.
        chunked: False runs the recurrence token by token. True runs an exact rearrangement of it,
            64 tokens at a time, which is faster.

    Returns:
        The output [T, H, V] and the final states [N, H, V, K], in float64 on q's device.
    """
    tokens, heads = len(q), max(q.shape[1], v.shape[1])
    key_dim, value_dim = k.shape[2], v.shape[2]
    ones = q.new_ones((tokens, heads), dtype=torch.float64)
    if g is None:
        log_alpha = ones.log()
    elif use_gate_in_kernel:
        if A_log is None or dt_bias is None:
            raise ValueError("use_gate_in_kernel=True needs A_log and dt_bias")
        log_alpha = -A_log.double().exp() * torch.logaddexp(g.double() + dt_bias.double(), ones - 1)
    else:
        log_alpha = {"linear": g.double().log(), "log": g.double()}[gate_domain]
    log_alpha = log_alpha.clamp(min=_LOG_FLOOR)
    beta = ones if beta is None else beta.double().sigmoid() if beta_is_logit else beta.double()

    offsets = torch.as_tensor([0, tokens] if cu_seqlens is None else cu_seqlens, device="cpu")
    offsets = offsets.long().clamp(0, tokens).cummax(0).values
    starts, lengths = offsets[:-1], offsets.diff()
    output = ones.new_zeros((tokens, heads, value_dim))
    states = ones.new_zeros((len(lengths), heads, value_dim, key_dim))
    if initial_state is not None:
        states.copy_(initial_state)

    solve: Callable[..., tuple[Tensor, Tensor]] = _chunked if chunked else _recurrent
    for batch, width in _batches(lengths, heads * max(key_dim, value_dim, _CHUNK) ** 2):
        position = torch.arange(width, device="cpu")
        live = (position < lengths[batch, None]).to(q.device)
        rows = (starts[batch, None] + position).clamp(max=tokens - 1).to(q.device)
        padded = [_gather(x, rows, live, heads) for x in (q, k, v, log_alpha, beta)]
        if use_qk_l2norm_in_kernel:
            padded[:2] = [x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in padded[:2]]
        result, states[batch] = solve(*padded, states[batch])
        output[rows[live]] = result.transpose(1, 2)[live]
    return output.mul_(scale or key_dim**-0.5), states


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return the relative L2 error, `norm(actual - expected) / norm(expected)`, in float64.

    Args:
        actual: The result to check, in any floating dtype.
        expected: The reference's result, with the same shape and on the same device.

    Returns:
        A Python float, which is NaN if either tensor holds a NaN.
    """
    difference = torch.linalg.vector_norm(actual.double() - expected)
    return float(difference / torch.linalg.vector_norm(expected.double()).clamp(min=1e-300))


def _batches(lengths: Tensor, chunk_elements: int) -> Iterator[tuple[Tensor, int]]:
    """Group the sequences that are not empty by padded length. Yields their numbers, and that."""
    chunks = (lengths + _CHUNK - 1) // _CHUNK
    for count in chunks[chunks > 0].unique().tolist():
        members = (chunks == count).nonzero()[:, 0]
        for batch in members.split(max(1, _BATCH_ELEMENTS // (count * chunk_elements))):
            yield batch, count * _CHUNK if count > 1 else int(lengths[batch].max())


def _gather(x: Tensor, rows: Tensor, live: Tensor, heads: int) -> Tensor:
    """[T, own heads, ...] to [batch, heads, width, ...]. Zero padding leaves a state as it is."""
    x = x[rows].double()
    x = x.masked_fill(~live.view(*live.shape, *[1] * (x.ndim - 2)), 0)
    return x.transpose(1, 2).repeat_interleave(heads // x.shape[2], dim=1)


def _decay(state: Tensor, factor: Tensor) -> Tensor:
    """A factor of 0 erases the state, even an infinite one."""
    factor = factor[..., None, None]
    return (state * factor).masked_fill(factor == 0, 0)


def _recurrent(
    q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    output = torch.empty_like(v)
    for t in range(q.shape[2]):
        key = k[:, :, t, :, None]
        state = _decay(state, log_alpha[:, :, t].exp())
        error = v[:, :, t, :, None] - state @ key
        state = state + beta[:, :, t, None, None] * error * key.mT
        output[:, :, t] = (state @ q[:, :, t, :, None])[..., 0]
    return output, state


def _chunked(
    q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Within a chunk, the vectors that the tokens add to the state solve a triangular system.

    All but the hand-over of the state is computed for every chunk at once.
    """
    size = min(_CHUNK, q.shape[2])
    q, k, v, log_alpha, beta = (x.unflatten(2, (-1, size)) for x in (q, k, v, log_alpha, beta))
    state = _decay(state, (log_alpha[:, :, 0, 0] > _LOG_FLOOR).double())
    # Summing each stretch of gates by itself avoids the cancellation in a difference of sums.
    between = log_alpha[..., None].expand(*log_alpha.shape, size).tril(-1).cumsum(-2).exp().tril()
    since_start = log_alpha.cumsum(-1).exp()[..., None]
    system = beta[..., None] * between * (k @ k.mT)
    inverse = torch.linalg.solve_triangular(
        system, beta.diag_embed(), upper=False, unitriangular=True
    )
    updates, erasers = inverse @ v, inverse @ (since_start * k)
    keys_at_end = between[..., -1, :, None] * k

    entering, added = [], []
    by_chunk = (x.unbind(2) for x in (updates, erasers, keys_at_end, since_start[..., -1:, :]))
    for update, eraser, keys, decay in zip(*by_chunk, strict=True):
        entering.append(state)
        added.append(update - eraser @ state.mT)
        state = torch.addcmul(added[-1].mT @ keys, decay, state)
    updates = torch.stack(added, 2)
    del added, by_chunk, update
    output = (since_start * q) @ torch.stack(entering, 2).mT + (between * (q @ k.mT)) @ updates
    return output.flatten(2, 3), state
