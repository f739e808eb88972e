"""The engines' entry points.

An engine runs every installed plugin in each of its processes, so these import nothing heavy
and change nothing unless their setting asks.
"""

import importlib
import logging
import os
from importlib import metadata

# The plugins replace private functions, which any other minor release may have changed.
_RELEASES = {"vllm": "0.35", "sglang": "1.0"}

_installed: set[str] = set()


def register_vllm() -> None:
    """Take over vLLM's FlashInfer GDN prefill if FLASHINFER_LIKE_VLLM=1."""
    _register("vllm")


def register_sglang() -> None:
    """Take over SGLang's GDN prefill if FLASHINFER_LIKE_SGLANG=1."""
    _register("sglang")


def logger_for(engine: str) -> logging.Logger:
    """A logger below the engine's own, which is where the engine puts its handlers."""
    return logging.getLogger(f"{engine}.flashinfer_like")


def _register(engine: str) -> None:
    setting = f"FLASHINFER_LIKE_{engine.upper()}"
    value = os.environ.get(setting, "")
    if value in ("", "0") or engine in _installed:
        return
    if value != "1":
        raise ValueError(f"{setting} is {value!r}; it must be 0 or 1")
    version, release = metadata.version(engine), _RELEASES[engine]
    if version.split(".")[:2] != release.split("."):
        logger_for(engine).warning(
            "%s=1 is ignored: flashinfer_like supports %s %s, and this is %s",
            *(setting, engine, release, version),
        )
        return
    importlib.import_module(f"{__package__}.{engine}").install()
    _installed.add(engine)
