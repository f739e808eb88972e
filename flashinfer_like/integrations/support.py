"""Whether an adapter takes over a model's GDN layers, and the one log line that says so."""

import logging
from functools import cache

import torch

from flashinfer_like.dispatch import Device, PrefillShape, plan_prefill
from flashinfer_like.jit import settings

# A GPU's compute capability, or the type of any other device.
Card = tuple[int, int] | str

_FORCE = "FLASHINFER_LIKE_FORCE_PLUGINS"
_DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


@cache
def card_of(device: torch.device) -> Card:
    """What `why_no_kernel` needs to know of a device."""
    if device.type != "cuda":
        return device.type
    return "ROCm" if torch.version.hip else torch.cuda.get_device_capability(device)


@cache
def why_no_kernel(card: Card, dtype: torch.dtype, key_dim: int, value_dim: int) -> str | None:
    """The reason why a prefill would be refused, or None if it would run."""
    if not isinstance(card, str):
        card = f"sm_{card[0]}{card[1]}" + "a" * (card in ((9, 0), (10, 0), (10, 3)))
    elif card != "cpu":
        return f"the model is on {card}; there are kernels for the CPU and for NVIDIA GPUs"
    one_token = PrefillShape(
        tokens=1, sequences=1, max_seqlen=1, q_heads=1, k_heads=1, v_heads=1, state_bytes=0,
        key_dim=key_dim, value_dim=value_dim, dtype=_DTYPES.get(dtype, str(dtype)),
    )  # fmt: skip
    try:
        plan_prefill(one_token, Device(card, 1))
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def why_not_in_engine(card: Card, dtype: torch.dtype, key_dim: int, value_dim: int) -> str | None:
    """The reason why an engine should keep its own prefill, or None if ours should replace it."""
    reason = why_no_kernel(card, dtype, key_dim, value_dim)
    if reason is None and not isinstance(card, str) and card[0] >= 10:
        if settings.switch(_FORCE):
            return None
        return f"on Blackwell we have only the portable kernel; set {_FORCE}=1 to use it anyway"
    return reason


@cache
def announce(logger: logging.Logger, owner: str, reason: str | None, work: str = "prefill") -> None:
    """Say once that we run `work` in place of `owner`, or once for each reason that we do not."""
    if reason is None:
        logger.info("flashinfer_like runs GDN %s in place of %s", work, owner)
    else:
        logger.warning("flashinfer_like leaves GDN %s to %s: %s", work, owner, reason)
