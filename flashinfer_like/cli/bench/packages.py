"""The optional packages that hold the peers: whether each is installed, and how to get it."""

import importlib.util
import itertools
from typing import Any

from flashinfer_like.jit import settings

# From the name that is imported to the name on PyPI.
DISTRIBUTIONS = {
    "cudnn": "nvidia-cudnn-frontend",
    "fla": "flash-linear-attention",
    "flash_attn": "flash-attn-4",
    "flash_attn_res": "flash-attn-res",
    "flash_qla": "flash-qla",
    "flashinfer": "flashinfer-python",
    "transformers": "transformers",
}


def installed(module: str) -> bool:
    """This imports the module's parents, but not the module. A bare folder is no module."""
    spec = None
    for name in itertools.accumulate(module.split("."), "{}.{}".format):
        if not (spec := importlib.util.find_spec(name)):
            return False
    return bool(spec and spec.origin)


def fla_prefill(rule: str) -> Any:
    """FLA's own Triton kernels. By default it hands calls to FlashQLA or FlashKDA if it can."""
    settings.assign(FLA_FLASH_QLA="0", FLA_FLASH_KDA="0")
    return getattr(importlib.import_module(f"fla.ops.{rule}"), f"chunk_{rule}")


def remedy(*modules: str) -> str:
    return f"pip install {' '.join(DISTRIBUTIONS[module] for module in modules)}"


def absence(error: Exception) -> str | None:
    """What to tell the user, if `error` says that a peer's package or a part of it is missing."""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    package = (missing or "").partition(".")[0]
    if package not in DISTRIBUTIONS:
        return None
    if installed(package):
        return f"this {package} has no {missing}: pip install --upgrade {DISTRIBUTIONS[package]}"
    return f"it is not installed: {remedy(package)}"
