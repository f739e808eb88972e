"""Whether there is a kernel for a model, so that an adapter knows when to step aside."""

from functools import cache

import torch

from flashinfer_like._core import runtime
from flashinfer_like._core.checks import DTYPE_NAMES
from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill


def why_no_kernel(
    device: torch.device, dtype: torch.dtype, key_dim: int, value_dim: int
) -> str | None:
    """The reason why a prefill would be refused, or None if it would run."""
    try:
        described = runtime.describe(device)
    except ValueError as error:
        return str(error)
    return _why_no_plan(described, dtype, key_dim, value_dim)


@cache
def _why_no_plan(device: Device, dtype: torch.dtype, key_dim: int, value_dim: int) -> str | None:
    one_token = PrefillShape(
        tokens=1,
        sequences=1,
        max_seqlen=1,
        q_heads=1,
        k_heads=1,
        v_heads=1,
        key_dim=key_dim,
        value_dim=value_dim,
        dtype=DTYPE_NAMES.get(dtype, str(dtype)),
        state_bytes=0,
    )
    try:
        plan_prefill(one_token, device)
    except (TypeError, ValueError) as error:
        return str(error)
    return None
