"""Has a checkout of the release write this folder's files: record.py CHECKOUT."""

import subprocess
import sys
from pathlib import Path

checkout, here = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parent
sys.path[:1] = [str(checkout), str(here.parent)]

import released  # noqa: E402
from flashinfer_like import tuning_file  # noqa: E402
from flashinfer_like.dispatch.types import TuningKey, Winner  # noqa: E402
from flashinfer_like.jit.compiler import Binaries  # noqa: E402

assert Path(tuning_file.__file__).is_relative_to(checkout)
with (here / "surface.json").open("w") as file:
    subprocess.run([sys.executable, here / "surface.py", checkout], stdout=file, check=True)

hopper = TuningKey("NVIDIA H200", "sm_90a", 132, 4, 4, 16, 128, 128, "bf16", 8192, 1, 8192)
ampere = TuningKey("NVIDIA A100-SXM4-80GB", "sm_80", 108, 2, 2, 8, 128, 128, "fp16", 4096, 2, 2048)
tuning_file.write(here / "tuning.json", {hopper: Winner(1, False, 4), ampere: Winner(2, True, 1)})

binaries = Binaries(released.LIBRARY, released.CUBIN, "")
released.module_cache(here / "cache").publish(released.COMPILERS, binaries)

sweep = "--device cpu --heads 2/4 --lengths 256 100+37x2 --gates mixed none --head-size 96/192"
bench = [sys.executable, checkout / "tools/bench.py", *sweep.split(), "--csv", here / "results.csv"]
subprocess.run(bench, check=True)
