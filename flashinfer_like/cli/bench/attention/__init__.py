"""The attention mode, and what tests and the tuner share with it."""

from flashinfer_like.cli.bench.attention.backward import gradient_errors
from flashinfer_like.cli.bench.attention.cases import CASES, MASKS, Case, Inputs
from flashinfer_like.cli.bench.attention.contenders import CONTENDERS, Call, prepare
from flashinfer_like.cli.bench.attention.forward import errors
from flashinfer_like.cli.measuring.shapes import Shape

__all__ = [
    "CASES",
    "CONTENDERS",
    "MASKS",
    "Call",
    "Case",
    "Inputs",
    "Shape",
    "errors",
    "gradient_errors",
    "prepare",
]
