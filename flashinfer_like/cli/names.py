"""What the command line's words for a dtype and a delta rule stand for. This imports torch."""

from collections.abc import Callable
from typing import Any

from flashinfer_like import chunk_gated_delta_rule, chunk_gated_delta_rule2, chunk_kda
from flashinfer_like._core.checks import DTYPE_NAMES

DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
PREFILLS: dict[str, Callable[..., Any]] = {
    "gdn": chunk_gated_delta_rule,
    "kda": chunk_kda,
    "gdn2": chunk_gated_delta_rule2,
}
