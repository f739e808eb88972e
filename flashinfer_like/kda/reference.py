"""The delta rule with per-channel gates, token by token in float64. It is not a backend."""

from collections.abc import Sequence

import torch
from torch import Tensor


@torch.no_grad()
def gated_delta_rule2(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    beta: Tensor | None = None,
    w: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    cu_seqlens: Tensor | Sequence[int] | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    beta_is_logit: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the output [T, H, V] and the final states [N, H, V, K], in sequence order.

    The arguments mean what they do in `chunk_gated_delta_rule2`, but the gates only need to
    broadcast: for KDA, pass `beta[..., None]` as both `beta` and `w`, after any sigmoid.
    """
    tokens, heads = len(q), max(q.shape[1], v.shape[1])
    q, k, v = (x.double().repeat_interleave(heads // x.shape[1], dim=1) for x in (q, k, v))
    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    if use_gate_in_kernel:
        if g is None or A_log is None:
            raise ValueError("use_gate_in_kernel=True needs g and A_log")
        g = g.double() if dt_bias is None else g.double() + dt_bias.reshape(heads, -1)
        rate = A_log.double().exp()[:, None]
        if lower_bound is None:
            g = -rate * torch.logaddexp(g, g.new_zeros(()))
        else:
            g = lower_bound * (rate * g).sigmoid()
    if beta_is_logit and beta is not None:
        beta = beta.double().sigmoid()
    decay = torch.ones_like(k) if g is None else g.double().exp()
    eraser, value = k if beta is None else k * beta, v if w is None else v * w

    bounds = torch.as_tensor([0, tokens] if cu_seqlens is None else cu_seqlens)
    offsets = bounds.long().clamp(0, tokens).cummax(0).values.tolist()
    states = v.new_zeros(len(offsets) - 1, heads, v.shape[2], k.shape[2])
    if initial_state is not None:
        states.copy_(initial_state)
    # Nothing is written in place, so that autograd can follow it.
    columns = [x[..., None].unbind() for x in (decay, eraser, value, k, q)]
    outputs, finals = [v.new_zeros(offsets[0], *v.shape[1:])], [states[:0]]
    for state, begin, end in zip(states.unbind(), offsets, offsets[1:], strict=False):
        for alpha, erased, written, key, query in zip(
            *(x[begin:end] for x in columns), strict=True
        ):
            state = state * alpha.mT
            state = state.addcmul(written - state @ erased, key.mT)
            outputs.append((state @ query).permute(2, 0, 1))
        finals.append(state[None])
    outputs.append(v.new_zeros(tokens - offsets[-1], *v.shape[1:]))
    return torch.cat(outputs) * (scale or k.shape[2] ** -0.5), torch.cat(finals)
