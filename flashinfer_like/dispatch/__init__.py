"""Planning: integers that the host knows go in, a frozen plan comes out. No torch, no device."""

from functools import lru_cache

from flashinfer_like.dispatch import limits
from flashinfer_like.dispatch.gdn import hopper, portable
from flashinfer_like.dispatch.gdn.decode import DecodePlan, DecodeShape, plan_decode
from flashinfer_like.dispatch.types import (
    CHUNK,
    Device,
    PrefillPlan,
    PrefillShape,
    Stage,
    UseCp,
    cpu_prefill,
)

__all__ = [
    "CHUNK",
    "DecodePlan",
    "DecodeShape",
    "Device",
    "PrefillPlan",
    "PrefillShape",
    "Stage",
    "UseCp",
    "plan_decode",
    "plan_prefill",
]


@lru_cache(maxsize=1024)
def plan_prefill(
    shape: PrefillShape,
    device: Device,
    use_cp: UseCp = "auto",
    cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
    backend: str = "auto",
) -> PrefillPlan:
    """Choose the module and route for a prefill, or raise if it lies outside the stated limits.

    `cp_chunk_len` is the segment length of the context-parallel route: giving one selects that
    route unless `use_cp` is False. The `backend` "portable" passes over the Hopper kernel.
    """
    if device.processors < 1:
        raise ValueError(f"the device has {device.processors} processors; it needs at least 1")
    limits.check_shape(shape)
    limits.check_route(use_cp, cp_chunk_len)
    if device.arch == "cpu":
        limits.check_cpu(shape)
        return cpu_prefill("gdn_prefill_cpu", device)
    limits.check_cuda(shape, device)
    if use_cp != "auto":
        use_cp = bool(use_cp)
    if use_cp is False:
        cp_chunk_len = None
    elif cp_chunk_len is not None:
        use_cp = True
    if limits.suits_hopper(shape, device):
        if backend != "portable":
            return hopper.plan(shape, device, use_cp, cp_chunk_len, batch_invariant)
        device = device._replace(winners=None)  # They were measured on the Hopper kernel.
    return portable.plan(shape, device, use_cp, cp_chunk_len, batch_invariant)
