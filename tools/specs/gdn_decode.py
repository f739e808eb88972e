"""GDN decode on CUDA: one token for each sequence, with the state updated in place."""

from generator.spec import DType, ModuleSpec, Scalar, Tensor, TypeName
from specs.gdn_arguments import CUDA_ARCHS, FLOATS, INDICES, STATES

_HALVES = (DType.BFLOAT16, DType.FLOAT16)
_KEYS = ("sequences", "tokens", "key_heads", "key_dim")
_GATES = ("sequences", "tokens", "heads")

SPEC = ModuleSpec(
    name="gdn_decode_cuda",
    namespace="gdn::decode_step",
    arguments=(
        Tensor("q", _KEYS, _HALVES, dense_rows=True),
        Tensor("k", _KEYS, _HALVES, dense_rows=True),
        Tensor("v", (*_GATES, "value_dim"), _HALVES, dense_rows=True),
        Tensor("output", (*_GATES, "value_dim"), _HALVES, dense_rows=True),
        Tensor("a", _GATES, FLOATS),
        Tensor("b", _GATES, FLOATS),
        Tensor("a_log", ("heads",), FLOATS),
        Tensor("dt_bias", ("heads",), FLOATS),
        Tensor("state", ("slots", "heads", "value_dim", "key_dim"), STATES),
        Tensor("read_slots", ("sequences",), INDICES, optional=True),
        Tensor("write_slots", ("sequences",), INDICES, optional=True),
        Scalar("scale", float),
        Scalar("l2norm", bool),
        Scalar("passes", int),  # The plan: flashinfer_like.dispatch.gdn.decode describes it.
    ),
    host="gdn/decode/launch.h",
    device="gdn/decode/kernels.cu",
    archs=CUDA_ARCHS,
    variants={
        name: {"Element": TypeName(element), "kDType": dtype}
        for name, element, dtype in zip(
            ("bf16", "fp16"), ("ptx::Bf16", "ptx::Fp16"), _HALVES, strict=True
        )
    },
    stages=("decode",),
)
