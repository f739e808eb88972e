"""Run the Gated DeltaNet layers of Hugging Face transformers on our kernels.

Each model family calls two module-level functions, so replacing them reaches models that are
already built.
"""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.integrations import fla
from flashinfer_like.integrations.support import why_no_kernel

__all__ = ["FAMILIES", "disable", "enable"]

FAMILIES = ("qwen3_next", "qwen3_5", "qwen3_5_moe", "qwen4_exp", "olmo_hybrid")

_OLDEST_VERSION = (5, 17)
_PREFILL = "torch_chunk_gated_delta_rule"
_DECODE = "torch_recurrent_gated_delta_rule"

_DeltaRule = Callable[..., tuple[Tensor, Tensor | None]]

_logger = logging.getLogger(__name__)
_originals: dict[tuple[ModuleType, str], _DeltaRule] = {}


def enable() -> None:
    """Use our kernels in every model of FAMILIES, in this process, until `disable`.

    A call that needs gradients, or that we have no kernel for, goes to transformers' own function.

    Raises:
        RuntimeError: The installed transformers is too old, or lacks the functions to replace.
    """
    if _originals:
        return
    version = importlib.import_module("transformers").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise RuntimeError(f"transformers is {version}; the adapter needs {oldest} or later")
    modules = [
        importlib.import_module(f"transformers.models.{family}.modeling_{family}")
        for family in FAMILIES
        if importlib.util.find_spec(f"transformers.models.{family}")
    ]
    # Those imports load FLA if it works. Its one-token kernel is a single launch, and stays.
    names = (_PREFILL,) if "fla" in sys.modules else (_PREFILL, _DECODE)
    targets = [(module, name) for module in modules for name in names]
    for module, name in targets:
        if not hasattr(module, name):
            raise RuntimeError(f"transformers {version} has no {module.__name__}.{name} to replace")
    for module, name in targets:
        original = _originals[module, name] = getattr(module, name)
        setattr(module, name, _adapt(original))
    _logger.info("flashinfer_like runs the GDN layers of transformers %s", version)


def disable() -> None:
    """Give transformers its own functions back. Caches that are in use stay valid."""
    while _originals:
        (module, name), original = _originals.popitem()
        setattr(module, name, original)
    _log_once.cache_clear()


def _adapt(original: _DeltaRule) -> _DeltaRule:
    def gated_delta_rule(
        query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **keywords: Any
    ) -> tuple[Tensor, Tensor | None]:
        state, offsets = keywords.get("initial_state"), keywords.get("cu_seqlens")
        tensors = (query, key, value, g, beta, state)
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
            ours = _hand_over("gradients are needed; use torch.no_grad() for inference")
        elif not query.dtype == key.dtype == value.dtype:
            ours = _hand_over("q, k and v differ in dtype")
        elif offsets is not None and not _is_packed(query, state, offsets):
            ours = _hand_over("cu_seqlens does not fit the batch or the cached state")
        else:
            ours = _has_kernel(query.device, query.dtype, int(key.shape[-1]), int(value.shape[-1]))
        if not ours:
            return original(query, key, value, g=g, beta=beta, **keywords)
        # The other keywords come from the model's forward, and transformers drops them too.
        return fla.chunk_gated_delta_rule(
            query,
            key,
            value,
            g,
            beta,
            initial_state=state,
            output_final_state=bool(keywords.get("output_final_state")),
            use_qk_l2norm_in_kernel=bool(keywords.get("use_qk_l2norm_in_kernel")),
            cu_seqlens=offsets,
        )

    return gated_delta_rule


def _is_packed(query: Tensor, state: Tensor | None, offsets: Tensor) -> bool:
    return query.shape[0] == 1 and (state is None or state.shape[0] == offsets.shape[0] - 1)


# torch.compile can trace neither the planner nor a logger, so it runs these two while tracing.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernel(device: torch.device, dtype: torch.dtype, key_dim: int, value_dim: int) -> bool:
    # Asked here, because torch 2.11 answers True to any code that it traces.
    if torch.compiler.is_exporting():
        return bool(_hand_over("the model is being exported"))
    reason = why_no_kernel(device, dtype, key_dim, value_dim)
    return reason is None or _hand_over(reason)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hand_over(reason: str) -> bool:
    _log_once(reason)
    return False


@cache
def _log_once(reason: str) -> None:
    _logger.warning("flashinfer_like leaves a GDN layer to transformers: %s", reason)
