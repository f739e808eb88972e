"""Verifies, compiles, caches and loads the payload's modules. It knows no operation.

A load goes manifest -> toolchain -> cache (which may compile) -> tvm-ffi.
"""

from .errors import BuildError, PayloadIntegrityError
from .loader import load

__all__ = ["BuildError", "PayloadIntegrityError", "load"]
