"""Attention residuals. One module has both phases and their backward passes."""

from flashinfer_like.dispatch.residuals import LaunchArgs
from flashinfer_like.residuals.signatures import MODULE
from generator.spec import DType, TypeName
from specs._modules import FLOATS, HALVES, Variant, cpu_module, cuda_module

_FP32: Variant = {"Element": TypeName("float"), "kDType": DType.FLOAT32}
_VARIANTS = {**HALVES, "fp32": _FP32}
_STAGES = ("attend", "merge")

SPECS = {
    "residuals_cpu": cpu_module(
        "residuals_cpu", "residuals", MODULE, "residuals/cpu/launch.h", _STAGES
    ),
    "residuals_cuda": cuda_module(
        "residuals_cuda", "residuals", MODULE, "residuals/portable", LaunchArgs, _VARIANTS,
        activations=FLOATS, stages=_STAGES,
    ),
}  # fmt: skip
