"""The two phases of block attention residuals."""

import torch
from torch import Tensor

from flashinfer_like import attend_blocks, merge_partial
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import FP32_ERROR, Draw, Problem
from flashinfer_like.residuals import reference

_TOKENS = 53
_WHOLE = Bound(FP32_ERROR, whole=True)


def attend(draw: Draw, sources: int, queries: int, width: int) -> Problem:
    given = {"blocks": _rows(draw, sources, width), "queries": _queries(draw, queries, width)}
    results = dict.fromkeys(("output", "log-sum-exp"), _WHOLE)
    gradients = dict.fromkeys(given, _WHOLE)
    return Problem(attend_blocks, reference.attend_blocks, given, results, gradients)


def merge(draw: Draw, width: int) -> Problem:
    partial, out = _rows(draw, 2, width)
    given = {"partial": partial, "query": _queries(draw, 1, width)[0], "out": out}
    given["lse"] = draw.normal(_TOKENS, dtype=torch.float32)
    gradients = dict.fromkeys(given, _WHOLE)
    return Problem(merge_partial, reference.merge_partial, given, {"output": _WHOLE}, gradients)


def _rows(draw: Draw, count: int, width: int) -> Tensor:
    """Equal norms would hide a mistake in dividing by them."""
    scales = 0.5 + draw.uniform(count, _TOKENS, 1)
    return (draw.normal(count, _TOKENS, width) * scales).to(draw.dtype)


def _queries(draw: Draw, count: int, width: int) -> Tensor:
    """Their logits spread by 2."""
    return draw.normal(count, width) * (2 / float(width**0.5))
