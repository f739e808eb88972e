"""The attention mode of tools/bench.py, and what tests and the tuner share with it."""

from ..shapes import Shape
from .backward import gradient_errors
from .cases import CASES, MASKS, Case, Inputs
from .command import main
from .contenders import CONTENDERS, Call, prepare
from .forward import errors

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
    "main",
    "prepare",
]
