"""The arguments that every GDN prefill module takes, before its own plan integers."""

from generator.spec import Argument, Derived, DType, Scalar, Tensor

CUDA_ARCHS = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_121")
FLOATS = (DType.FLOAT32, DType.BFLOAT16, DType.FLOAT16)
STATES = (*FLOATS, DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2)
INDICES = (DType.INT32, DType.INT64)
_STATE_SHAPE = ("heads", "value_dim", "key_dim")


def prefill_arguments(activations: tuple[DType, ...]) -> tuple[Argument, ...]:
    """The shared list, for a module whose q, k, v and output may have these dtypes."""
    return (
        Tensor("q", ("tokens", "q_heads", "key_dim"), activations, dense_rows=True),
        Tensor("k", ("tokens", "k_heads", "key_dim"), activations, dense_rows=True),
        Tensor("v", ("tokens", "v_heads", "value_dim"), activations, dense_rows=True),
        Tensor("output", ("tokens", "heads", "value_dim"), activations, dense_rows=True),
        Tensor("g", ("tokens", "heads"), FLOATS, optional=True),
        Tensor("beta", ("tokens", "heads"), FLOATS, optional=True),
        Tensor("a_log", ("heads",), FLOATS, optional=True),
        Tensor("dt_bias", ("heads",), FLOATS, optional=True),
        Tensor("cu_seqlens", ("offsets",), INDICES, optional=True),
        Derived("sequences", "cu_seqlens", "args.cu_seqlens.present ? offsets.size - 1 : 1"),
        Tensor("state_indices", ("sequences",), INDICES, optional=True),
        Tensor("output_state_indices", ("sequences",), INDICES, optional=True),
        Tensor("has_initial_state", ("sequences",), (DType.BOOL,), optional=True),
        Tensor("initial_state", ("initial_slots", *_STATE_SHAPE), STATES, optional=True),
        Tensor("output_state", ("output_slots", *_STATE_SHAPE), STATES, optional=True),
        Tensor("checkpoints", ("checkpoint_slots", *_STATE_SHAPE), STATES, optional=True),
        Tensor("checkpoint_cu_starts", ("checkpoint_starts",), INDICES, optional=True),
        Tensor("checkpoint_state_indices", ("checkpoint_entries",), INDICES, optional=True),
        Tensor("prefix_lens", ("sequences",), INDICES, optional=True),
        Tensor("workspace", ("workspace_bytes",), (DType.UINT8,), optional=True, dense_rows=True),
        Scalar("scale", float),
        Scalar("gate_mode", int),  # 0 linear, 1 log, 2 raw
        Scalar("beta_is_logit", bool),
        Scalar("l2norm", bool),
        Scalar("checkpoint_every", int),  # 0 is off
        Scalar("write_empty", bool),  # An empty sequence writes its initial state or zeros.
    )
