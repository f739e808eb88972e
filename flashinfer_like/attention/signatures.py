"""The arguments of attention."""

from typing import NamedTuple

from flashinfer_like._core.signature import (
    FLOAT32,
    FLOATS,
    INDICES,
    WORKSPACE,
    Option,
    Signature,
    Tensor,
)


class Scalars(NamedTuple):
    scale: float
    causal: bool


ATTENTION = Signature(
    "varlen_attention.call",
    tensors=(
        Tensor("q", "q_tokens heads head_dim", FLOATS, rows=True),
        Tensor("k", "k_tokens kv_heads head_dim", rows=True),
        Tensor("v", "k_tokens kv_heads head_dim", rows=True),
        Tensor("output", "q_tokens heads head_dim", access="out", rows=True, allocate=True),
        Tensor("cu_seqlens_q", "offsets", INDICES, optional=True),
        Tensor("cu_seqlens_k", "offsets", INDICES, optional=True),
        Tensor("lse", "q_tokens heads", FLOAT32, "out", optional=True, allocate="return_lse"),
    ),
    options=(
        Option("scale", "float?"),
        Option("causal", "bool"),
        Option("return_lse", "bool"),
        Option("same_offsets", "bool"),  # The caller left cu_seqlens_k out, and it is q's.
    ),
    scalars=Scalars,
    workspace=WORKSPACE,
)
