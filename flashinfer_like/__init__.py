"""Gated DeltaNet prefill for inference engines, compiled on first use from a verified payload."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flashinfer_like.attention_prefill import varlen_attention
    from flashinfer_like.attention_residuals import attend_blocks, merge_partial
    from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose
    from flashinfer_like.gdn_prefill import chunk_gated_delta_rule, prepare_gdn_prefill
    from flashinfer_like.jit import BuildError, PayloadIntegrityError
    from flashinfer_like.kda_prefill import chunk_gated_delta_rule2, chunk_kda
    from flashinfer_like.warming import warmup

__version__ = "0.1.0"
__all__ = [
    "BuildError",
    "PayloadIntegrityError",
    "attend_blocks",
    "chunk_gated_delta_rule",
    "chunk_gated_delta_rule2",
    "chunk_kda",
    "gated_delta_rule_decode_pretranspose",
    "merge_partial",
    "prepare_gdn_prefill",
    "varlen_attention",
    "warmup",
]

_HOMES = {
    "BuildError": "jit",
    "PayloadIntegrityError": "jit",
    "attend_blocks": "attention_residuals",
    "chunk_gated_delta_rule": "gdn_prefill",
    "chunk_gated_delta_rule2": "kda_prefill",
    "chunk_kda": "kda_prefill",
    "gated_delta_rule_decode_pretranspose": "gdn_decode",
    "merge_partial": "attention_residuals",
    "prepare_gdn_prefill": "gdn_prefill",
    "varlen_attention": "attention_prefill",
    "warmup": "warming",
}
_SUBMODULES = {*_HOMES.values(), "dispatch", "gdn2_prefill", "reference"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that planning, verifying and building do not wait for torch."""
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
