"""The engines' entry points.

An engine runs every installed plugin in each of its processes, so these import nothing heavy
and change nothing unless their setting asks.
"""

import importlib
import logging
from importlib import metadata

from flashinfer_like.jit import settings

# The plugins replace private functions, which any other minor release may have changed.
_RELEASES = {"vllm": "0.35", "sglang": "1.0"}

_installed: set[str] = set()


def register_vllm() -> None:
    """Take over vLLM's GDN and KDA layers if FLASHINFER_LIKE_VLLM is on."""
    _register("vllm")


def register_sglang() -> None:
    """Take over SGLang's GDN and KDA layers if FLASHINFER_LIKE_SGLANG is on."""
    _register("sglang")


def logger_for(engine: str) -> logging.Logger:
    """A logger below the engine's own, which is where the engine puts its handlers."""
    return logging.getLogger(f"{engine}.flashinfer_like")


def _register(engine: str) -> None:
    setting = f"FLASHINFER_LIKE_{engine.upper()}"
    if not settings.switch(setting) or engine in _installed:
        return
    version, release = metadata.version(engine), _RELEASES[engine]
    if version.split(".")[:2] == release.split("."):
        importlib.import_module(f"{__package__}.{engine}").install()
        logger_for(engine).info(
            "%s is on; it takes effect only in a model with GDN or KDA layers", setting
        )
    else:
        logger_for(engine).warning(
            "%s is ignored: flashinfer_like supports %s %s, and this is %s",
            *(setting, engine, release, version),
        )
    _installed.add(engine)
