"""The arguments of attention. One module serves packed keys and paged ones."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from flashinfer_like._core.signature import FLOAT32, FLOATS, INDICES, Option, Signature, Tensor

UNBOUNDED = 2**30  # a side of the window that hides nothing

_rows = partial(Tensor, rows=True)
_indices = partial(Tensor, dtypes=INDICES, optional=True)


class Scalars(NamedTuple):
    """A query sees `keys_before` and `keys_after` the one at its own position."""

    scale: float
    keys_before: int
    keys_after: int


MODULE = Signature(
    "varlen_attention",
    tensors=(
        _rows("q", "q_tokens heads head_dim", FLOATS),
        _rows("k", "k_tokens kv_heads head_dim", optional=True),
        _rows("v", "k_tokens kv_heads value_dim", optional=True),
        _rows("k_pages", "pages page_size kv_heads head_dim", optional=True, label="k"),
        _rows("v_pages", "pages page_size kv_heads value_dim", optional=True, label="v"),
        _rows("output", "q_tokens heads value_dim", access="out", allocate=True),
        _indices("cu_seqlens_q", "offsets"),
        _indices("cu_seqlens_k", "offsets"),
        _indices("seqused_k", "sequences"),
        _indices("block_table", "sequences table_width"),
        Tensor("lse", "q_tokens heads", FLOAT32, "out", optional=True, allocate="return_lse"),
    ),
    options=(
        Option("scale", "float?"),
        Option("causal", "bool"),
        Option("window_left", "SymInt"),
        Option("window_right", "SymInt"),
        Option("deterministic", "bool"),
        Option("return_lse", "bool"),
        Option("same_offsets", "bool"),  # The caller left cu_seqlens_k out, and it is q's.
    ),
    scalars=Scalars,
)


def _form(name: str, required: str, unused: str, results: str = "") -> Signature:
    def changed(tensor: Tensor) -> Tensor:
        if tensor.name in results.split():
            return replace(tensor, access="result", allocate=True)
        if tensor.name in unused.split():
            return replace(tensor, access="unused")
        return replace(tensor, optional=False) if tensor.name in required.split() else tensor

    return replace(MODULE, name=name, tensors=tuple(map(changed, MODULE.tensors)))


_PAGES = "k_pages v_pages block_table"
ATTENTION = _form("varlen_attention.call", "k v", _PAGES)
PAGED = _form("varlen_attention_paged", _PAGES, "k v")
TRAINING = _form("varlen_attention_training", "k v", f"{_PAGES} seqused_k", "output lse")

_OF = {tensor.name: tensor for tensor in TRAINING.tensors}
_GIVEN = [replace(_OF[x], access="in", allocate=False, optional=False) for x in ("output", "lse")]
BACKWARD = replace(
    MODULE,
    name="varlen_attention_backward",
    tensors=(
        *(_OF[name] for name in ("q", "k", "v", "cu_seqlens_q", "cu_seqlens_k")),
        *_GIVEN,
        *(replace(x, name=f"grad_{x.name}", label="") for x in _GIVEN),
        *(_rows(f"grad_{x}", _OF[x].shape, access="result", allocate=True) for x in "qkv"),
    ),
)
