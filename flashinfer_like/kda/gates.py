"""The rules on the forms of per-channel gates, which prefill and decode share."""

from collections.abc import Mapping
from math import inf
from typing import Any

from torch import Tensor

from flashinfer_like._core.call import Call

_RAW = "use_gate_in_kernel=True"
_LEAST_BOUND, _MOST_BOUND = -3e38, -1e-30  # It reaches the kernels in fp32.


def check_gates(call: Call) -> tuple[bool, float, bool]:
    """Refuse a fused option that lacks its tensors, or the reverse.

    Returns the scalars `raw_gates`, `lower_bound` and `beta_is_logit`.
    """
    raw, bound = call.options["use_gate_in_kernel"], call.options["lower_bound"]
    if raw:
        call.require(_RAW, "log_gate", "a_log")
    else:
        call.forbid(_RAW, "a_log", "dt_bias")
    if bound is not None and not raw:
        raise ValueError(f"lower_bound is {bound}; it must be None without {_RAW}")
    if bound is not None and not _LEAST_BOUND <= bound <= _MOST_BOUND:
        raise ValueError(f"lower_bound is {bound}; it must be negative and finite in fp32, or None")
    if call.options["beta_is_logit"] and "erase_gate" not in call.layouts:
        call.require("beta_is_logit=True", "beta")  # A step always has one.
    return raw, float(bound or 0), call.options["beta_is_logit"]


def bias_by_head(dt_bias: Tensor | None, k: Tensor) -> Tensor | None:
    """[heads * K] as [heads, K]. What is neither stays as it is, for the checks to name."""
    if isinstance(dt_bias, Tensor) and dt_bias.ndim == 1 and isinstance(k, Tensor) and k.ndim:
        size = k.shape[-1]
        return dt_bias.unflatten(0, (-1, size)) if size and len(dt_bias) % size == 0 else dt_bias
    return dt_bias


def ranges(options: Mapping[str, Any]) -> tuple[tuple[float, float, str], ...]:
    """For check mode: the bounds of g and of beta, each with a hint."""
    anything = (-inf, inf, "")
    return (
        anything if options["use_gate_in_kernel"] else (-inf, 0, ", as a logarithm"),
        anything if options["beta_is_logit"] else (0, 2, ""),
    )
