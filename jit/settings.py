"""The one reader of the environment. Each setting is read at its use, so a server can change it."""

import functools
import logging
import os
from pathlib import Path

_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
# These two only add caution, so a word that is not understood turns them on.
_GUARDS = ("FLASHINFER_LIKE_CHECK", "FLASHINFER_LIKE_NO_COMPILE")
# The dict behind os.environ: a miss in os.environ itself takes a microsecond.
_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]


def text(name: str) -> str:
    """A setting as it stands. One that is unset is empty."""
    return os.environ.get(name, "")


def path(name: str) -> Path | None:
    """A setting as an absolute path. None if it is unset, or names a home that nobody has."""
    value = text(name)
    found = expand(value) if value else None
    if value and found is None:
        warn_once(f"{name} is {value!r}, but that user has no home folder, so it is ignored.")
    return found


def expand(value: str) -> Path | None:
    """An absolute path, with `~` expanded. None where that cannot be done."""
    expanded = os.path.expanduser(value)
    return None if expanded.startswith("~") else Path(os.path.abspath(expanded))


def switch(name: str) -> bool:
    """Whether a switch is on. One that is unset or empty is off."""
    return _is_on(name, _ENVIRONMENT.get(name.encode(), b""))


def check_mode() -> bool:
    """Whether calls also check their tensors' contents. Every eager call asks."""
    raw = _ENVIRONMENT.get(b"FLASHINFER_LIKE_CHECK")
    return raw is not None and _is_on("FLASHINFER_LIKE_CHECK", raw)


def for_child(**changes: str) -> dict[str, str]:
    """The environment for a child process."""
    return {**os.environ, **changes}


def assign(**values: str) -> None:
    """Change this process's environment, as a command may. A library call never does."""
    os.environ.update(values)


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("flashinfer_like.jit").warning("flashinfer_like: %s", message)


@functools.cache
def _is_on(name: str, raw: bytes) -> bool:
    value = os.fsdecode(raw)
    word = value.strip().lower()
    if word and word not in _ON + _OFF:
        problem = f"{name} is {value!r}; it must be one of {', '.join(_ON + _OFF)}"
        if name not in _GUARDS:
            raise ValueError(problem)
        warn_once(f"{problem}. It is taken to be on.")
    return word not in ("", *_OFF)
