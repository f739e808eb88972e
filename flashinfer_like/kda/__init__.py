"""The parts behind `kda_prefill` and `kda_decode`. FlashInfer has `recurrent_kda` here too."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "recurrent_kda":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("flashinfer_like.kda_decode").recurrent_kda
