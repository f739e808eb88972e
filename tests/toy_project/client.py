"""Run in a toy project: loads one module, calls it if it is the CPU one, and prints "loaded"."""

import os
import sys

import numpy

sys.modules["torch"] = None  # tvm-ffi would import it, which takes seconds.
sys.path.insert(0, os.getcwd())

import jit  # noqa: E402

module, variant, arch = sys.argv[1:4]
exec(sys.argv[4])  # The test's own preparations.
try:
    library = jit.load(module, variant, arch)
except (jit.BuildError, jit.PayloadIntegrityError) as error:
    sys.exit(f"{type(error).__name__}: {error}")
if arch == "cpu":
    report = numpy.zeros(14, dtype=numpy.int64)
    library.run(report, None, None, None, 0, 0.0, False)
    print(f"mark {report[0]}")
print("loaded")
