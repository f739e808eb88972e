"""Whether an adapter takes over a model's delta-rule layers, and the one log line that says so."""

import logging
from functools import cache

import torch

from flashinfer_like._core.checks import DTYPE_NAMES
from flashinfer_like._core.runtime import arch_of
from flashinfer_like.dispatch import Device, limits
from flashinfer_like.dispatch.kda import check_sizes
from flashinfer_like.dispatch.layer import plan_conv, plan_norm
from flashinfer_like.jit import settings

# A GPU's compute capability, or the type of any other device.
Card = tuple[int, int] | str

_FORCE = "FLASHINFER_LIKE_FORCE_PLUGINS"


@cache
def card_of(device: torch.device) -> Card:
    """What `why_no_kernel` needs to know of a device."""
    if device.type != "cuda":
        return device.type
    return "ROCm" if torch.version.hip else torch.cuda.get_device_capability(device)


@cache
def why_no_kernel(
    card: Card, dtype: torch.dtype, key_dim: int, value_dim: int, by_channel: bool = False
) -> str | None:
    """The reason why a prefill would be refused, or None if it would run."""
    if not isinstance(card, str):
        card = arch_of(*card)
    elif card != "cpu":
        return f"the model is on {card}; there are kernels for the CPU and for NVIDIA GPUs"
    try:
        name = DTYPE_NAMES.get(dtype, str(dtype))
        limits.check_formats(name, key_dim, value_dim, Device(card, 1))
        if by_channel:
            check_sizes(Device(card, 1), key_dim, value_dim)
    except (TypeError, ValueError) as error:
        return str(error)
    return None


@cache
def takes_rows(card: Card, dtype: torch.dtype, columns: int, norm: bool) -> bool:
    """Whether the gated norm, or else the convolution, would run on rows of this size."""
    if why_no_kernel(card, dtype, 128, 128):
        return False
    device = Device(card if isinstance(card, str) else arch_of(*card), 1)
    try:
        if norm:
            plan_norm(1, columns, DTYPE_NAMES[dtype], False, device)
        else:
            plan_conv(1, 1, columns, DTYPE_NAMES[dtype], False, device)
    except ValueError:
        return False
    return True


def why_not_in_engine(
    card: Card, dtype: torch.dtype, key_dim: int, value_dim: int, by_channel: bool = False
) -> str | None:
    """The reason why an engine should keep its own prefill, or None if ours should replace it."""
    reason = why_no_kernel(card, dtype, key_dim, value_dim, by_channel=by_channel)
    if reason is None and not isinstance(card, str) and card[0] >= 10:
        if settings.switch(_FORCE):
            return None
        return f"on Blackwell we have only the portable kernel; set {_FORCE}=1 to use it anyway"
    return reason


def takes_steps(card: Card, key_dim: int, value_dim: int) -> bool:
    """Whether an engine's decode and verification are ours too: where GDN's were measured."""
    return card == "cpu" or (card, key_dim, value_dim) == ((9, 0), 128, 128)


@cache
def announce(
    logger: logging.Logger, owner: str, reason: str | None, work: str = "prefill", rule: str = "GDN"
) -> None:
    """Say once that we run `work` in place of `owner`, or once for each reason that we do not."""
    if reason is None:
        logger.info("flashinfer_like runs %s %s in place of %s", rule, work, owner)
    else:
        logger.warning("flashinfer_like leaves %s %s to %s: %s", rule, work, owner, reason)
