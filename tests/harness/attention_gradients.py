"""Attention's gradients, and their check against float64 with bounds that follow from rounding."""

import contextlib
import functools

import torch

from flashinfer_like import varlen_attention
from flashinfer_like.attention import reference
from flashinfer_like.residuals.reference import with_gradients
from harness.attention import TOLERANCES, maths
from harness.targets import DirtyMemory, leave_the_quick_path

_MOST_SCORES = 2**24  # at a time
# A rounding error's deviation is about 0.4 of its limit, so three limits are seven deviations.
_TOKEN_SLACK = 3


def random_grads(target, problem):
    """For the output and the log-sum-exp."""
    q, v = problem["q"], problem["v"]
    return [target.normal(*q.shape[:2], v.shape[-1], dtype=q.dtype), target.normal(*q.shape[:2])]


def gradients(problem, grads, function=varlen_attention):
    """Those of q, k and v. With one of `grads`, the call returns no log-sum-exp."""

    def call(q, k, v):
        given = {"q": q, "k": k, "v": v, "output": None, "return_lse": len(grads) == 2}
        return function(**problem | given)

    with DirtyMemory() if function is varlen_attention else contextlib.nullcontext():
        return with_gradients(call, [problem[name] for name in "qkv"], grads)[len(grads) :]


def differentiate(problem, grads):
    """The same, with the workspace poisoned too."""
    leave_the_quick_path()
    return gradients(problem, grads)


def verify(target, problem, grads=None):
    grads = grads or random_grads(target, problem)
    found = differentiate(problem, grads)
    compare(problem, grads, found)
    return found


def compare(problem, grads, found):
    """Each token's and each sequence's error may be what rounding explains, and no more.

    That is nothing for a row outside every sequence, a query with no key and a key with no query.
    """
    grad_output, grad_lse = grads if len(grads) == 2 else (grads[0], None)
    wanted = reference.attention_gradients(grad_output, grad_lse, **maths(problem))
    dtype = problem["q"].dtype
    spreads = _spreads(problem, grad_output, grad_lse)
    for name, ours, right, spread in zip("qkv", found, wanted, spreads, strict=True):
        assert (ours.shape, ours.dtype) == (problem[name].shape, dtype)
        errors = _energy(ours.double() - right).sum(1)
        # The result is rounded. Equal weights also round alike, which scales it as a whole.
        allowed = TOLERANCES[dtype] ** 2 * (spread + 2 * _energy(right).sum(1))
        wrong = ~(errors <= _TOKEN_SLACK**2 * allowed)
        assert not wrong.any(), f"d{name}, wrong tokens: {wrong.nonzero().flatten().tolist()[:20]}"
        errors, allowed = errors.cpu(), allowed.cpu()
        for index, rows in enumerate(_sequences(problem, name)):
            if rows.start < rows.stop:  # Only the largest term of the sum keeps its slack.
                limit = allowed[rows].sum() + (_TOKEN_SLACK**2 - 1) * allowed[rows].max()
                assert errors[rows].sum() <= limit, f"d{name} of sequence {index}"


def _energy(rows):
    return rows.square().sum(-1)


def _sequences(problem, name):
    offsets = None if name == "q" else problem.get("cu_seqlens_k")
    offsets = problem["cu_seqlens_q"] if offsets is None else offsets
    return [slice(*ends) for ends in reference._ranges(offsets, len(problem[name]))]


def _spreads(problem, grad_output, grad_lse):
    """For each token of q, k and v, the sum of squares of the terms that are rounded on the way.

    P and dS are rounded before their products. Delta comes from the forward's output, which is
    rounded, as the P that made it was. So a gradient that cancels to nothing still has a bound.
    """
    q, k, v, grad = (
        x.double().nan_to_num(0, 0, 0) for x in (*map(problem.get, "qkv"), grad_output)
    )
    grad_lse = torch.zeros_like(q[..., 0]) if grad_lse is None else grad_lse.double().nan_to_num(0)
    spreads = [x.new_zeros(len(x)) for x in (q, k, v)]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scale = problem.get("scale") or q.shape[-1] ** -0.5
    before, after = (torch.inf if x < 0 else x for x in problem.get("window_size", (-1, -1)))
    after = 0 if problem.get("causal", True) else after
    # Below this, rounding errors are absolute.
    floor = max(torch.finfo(problem["q"].dtype).smallest_normal, 1e-30) ** 2
    floor = q.new_tensor(floor)
    arange = functools.partial(torch.arange, device=q.device)

    for queries, keys in zip(_sequences(problem, "q"), _sequences(problem, "k"), strict=True):
        step = max(_MOST_SCORES // max((keys.stop - keys.start) * q.shape[1], 1), 1)
        for first in range(queries.start, queries.stop, step):
            rows = slice(first, min(first + step, queries.stop))
            own = arange(rows.start, rows.stop)[:, None] + keys.stop - queries.stop
            ahead = arange(keys.start, keys.stop) - own
            seen = (ahead >= -before) & (ahead <= after)
            qs, ks, vs, dos = (x.transpose(0, 1) for x in (q[rows], k[keys], v[keys], grad[rows]))
            p = (scale * qs @ ks.mT).masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num(0)
            dp, terms = dos @ vs.mT, dos * (p @ vs)
            ds = scale * p * (dp - (terms.sum(-1) - grad_lse[rows].T)[..., None])
            p_spread, ds_spread = p.square() + floor * seen, ds.square() + floor * seen
            delta_spread = scale**2 * (_energy(terms) + (p_spread * dp.square()).sum(-1))
            to_q = (ds_spread * _energy(ks)[:, None]).sum(-1) + delta_spread * _energy(p @ ks)
            to_k = (ds_spread + p_spread * delta_spread[..., None]) * _energy(qs)[..., None]
            to_v = p_spread * _energy(dos)[..., None]
            spreads[0][rows] += to_q.sum(0) + floor * q[:1].numel() * seen.any(1)
            spreads[1][keys] += to_k.sum((0, 1)) + floor * k[:1].numel() * seen.any(0)
            spreads[2][keys] += to_v.sum((0, 1)) + floor * v[:1].numel() * seen.any(0)
    return spreads
