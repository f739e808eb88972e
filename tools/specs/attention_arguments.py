"""The arguments that the attention modules share."""

from generator.spec import Argument, DType, Scalar, Tensor
from specs.gdn_arguments import INDICES

_QUERIES = ("q_tokens", "heads", "head_dim")
_KEYS = ("k_tokens", "kv_heads", "head_dim")

# flashinfer_like.dispatch.attention.AttentionPlan describes these.
CUDA_PLAN = (
    Tensor("workspace", ("workspace_bytes",), (DType.UINT8,), dense_rows=True),
    Scalar("blocks", int),
    Scalar("section_bytes", int),
)


def attention_arguments(dtypes: tuple[DType, ...]) -> tuple[Argument, ...]:
    """With no offsets there is one sequence."""
    return (
        Tensor("q", _QUERIES, dtypes, dense_rows=True),
        Tensor("k", _KEYS, dtypes, dense_rows=True),
        Tensor("v", _KEYS, dtypes, dense_rows=True),
        Tensor("output", _QUERIES, dtypes, dense_rows=True),
        Tensor("cu_seqlens_q", ("offsets",), INDICES, optional=True),
        Tensor("cu_seqlens_k", ("offsets",), INDICES, optional=True),
        Tensor("lse", ("q_tokens", "heads"), (DType.FLOAT32,), optional=True),
        Scalar("scale", float),
        Scalar("causal", bool),
    )
