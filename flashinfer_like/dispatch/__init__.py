"""Planning: integers that the host knows go in, a frozen plan comes out. No torch, no device."""

from dataclasses import replace
from functools import lru_cache

from flashinfer_like.dispatch import limits, types
from flashinfer_like.dispatch.decode import DecodePlan, DecodeShape, plan_decode
from flashinfer_like.dispatch.gdn import hopper, portable, search
from flashinfer_like.dispatch.gdn.routes import Route
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillPlan, PrefillShape, Stage, UseCp

__all__ = [
    "CHUNK", "DecodePlan", "DecodeShape", "Device", "PrefillPlan", "PrefillShape", "Stage", "UseCp",
    "plan_decode", "plan_prefill",
]  # fmt: skip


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
    limits.check_counts(shape)
    sizes = shape.q_heads, shape.k_heads, shape.v_heads, shape.key_dim, shape.value_dim
    routes = _routes(sizes, shape.dtype, device, backend)
    limits.check_route(use_cp, cp_chunk_len)
    if not routes:
        return types.cpu_prefill("gdn_prefill_cpu", device)
    limits.check_cuda_size(shape, routes[0].heads)
    segment_chunks = cp_chunk_len // CHUNK if cp_chunk_len and use_cp else 0
    # Only cuts change a result's bits: hand-overs and the V split are exact.
    allowed = routes
    if batch_invariant or not use_cp:
        allowed = routes[:1]
    elif segment_chunks or use_cp != "auto":
        allowed = routes[1:]
    follows_winners = device.winners and not (segment_chunks or device.pick)
    tuned = search.tuned(shape, device, allowed, backend) if follows_winners else None
    choice = tuned or search.choose(shape, device, allowed, segment_chunks)
    plan = routes[choice.segment_chunks > 0].build(shape, choice, not segment_chunks)
    return replace(plan, tuned=True) if tuned else plan


@lru_cache(maxsize=256)
def _routes(
    sizes: tuple[int, int, int, int, int], dtype: str, device: Device, backend: str
) -> tuple[Route, ...]:
    """The plain and the CP route of the kernel that takes these heads. The CPU has neither."""
    limits.check_processors(device)
    shape = PrefillShape(0, 0, 0, *sizes, dtype, 0)
    limits.check_heads(*sizes[:3])
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    if device.arch == "cpu":
        return ()
    kernel = hopper if backend != "portable" and limits.suits_hopper(shape, device) else portable
    return kernel.Route(shape, device, False), kernel.Route(shape, device, True)
