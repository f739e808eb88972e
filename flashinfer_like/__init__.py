"""Kernels for GDN, KDA, GDN-2, attention and the layers around them, for serving and training."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flashinfer_like.attention_prefill import varlen_attention
    from flashinfer_like.attention_residuals import attend_blocks, merge_partial
    from flashinfer_like.gdn_decode import (
        gated_delta_rule_decode,
        gated_delta_rule_decode_pretranspose,
        gated_delta_rule_mtp,
    )
    from flashinfer_like.gdn_prefill import chunk_gated_delta_rule, prepare_gdn_prefill
    from flashinfer_like.jit import BuildError, PayloadIntegrityError
    from flashinfer_like.kda_decode import recurrent_kda
    from flashinfer_like.kda_prefill import (
        chunk_gated_delta_rule2,
        chunk_kda,
        prepare_gdn2_prefill,
        prepare_kda_prefill,
    )
    from flashinfer_like.layer import causal_conv1d, gated_rms_norm
    from flashinfer_like.warming import warmup

__version__ = "0.2.0"
__all__ = [
    "BuildError", "PayloadIntegrityError", "attend_blocks", "causal_conv1d",
    "chunk_gated_delta_rule", "chunk_gated_delta_rule2", "chunk_kda", "gated_delta_rule_decode",
    "gated_delta_rule_decode_pretranspose", "gated_delta_rule_mtp", "gated_rms_norm",
    "merge_partial", "prepare_gdn2_prefill", "prepare_gdn_prefill", "prepare_kda_prefill",
    "recurrent_kda", "varlen_attention", "warmup",
]  # fmt: skip

_MODULES = {
    "attention_prefill": ("varlen_attention",),
    "attention_residuals": ("attend_blocks", "merge_partial"),
    "gdn_decode": (
        "gated_delta_rule_decode",
        "gated_delta_rule_decode_pretranspose",
        "gated_delta_rule_mtp",
    ),
    "gdn_prefill": ("chunk_gated_delta_rule", "prepare_gdn_prefill"),
    "jit": ("BuildError", "PayloadIntegrityError"),
    "kda_decode": ("recurrent_kda",),
    "kda_prefill": (
        "chunk_gated_delta_rule2",
        "chunk_kda",
        "prepare_gdn2_prefill",
        "prepare_kda_prefill",
    ),
    "layer": ("causal_conv1d", "gated_rms_norm"),
    "warming": ("warmup",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = {*_MODULES, "dispatch", "distributed", "gdn2_prefill", "kda", "reference"}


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
