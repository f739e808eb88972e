"""The environment's settings. Each is read at its use, so that a running server can change it."""

import os

_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
# The dict behind os.environ: a miss in os.environ itself takes a microsecond.
_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]


def switch(name: str) -> bool:
    """Whether a switch is on. One that is unset or empty is off."""
    value = os.environ.get(name, "")
    word = value.strip().lower()
    if word and word not in _ON + _OFF:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(_ON + _OFF)}")
    return word in _ON


def check_mode() -> bool:
    """Whether calls also check their tensors' contents. Every eager call asks."""
    return b"FLASHINFER_LIKE_CHECK" in _ENVIRONMENT and switch("FLASHINFER_LIKE_CHECK")
