"""The `demo` command. torch is imported only once it runs, so the other commands start at once."""

import argparse
import itertools
import statistics
import sys
import time
from typing import TYPE_CHECKING, Any

from flashinfer_like.cli.explain import print_plan
from flashinfer_like.dispatch import PrefillShape, plan_prefill

if TYPE_CHECKING:
    import torch

HELP = "Run a ragged prefill on the GPU, else the CPU, and check it against the float64 reference."
_LENGTHS = (3000, 1, 0, 65, 700)
_SIZES = (2, 2, 4, 128, 128)  # q, k and v heads; K and V
_SHAPE = PrefillShape(sum(_LENGTHS), len(_LENGTHS), max(_LENGTHS), *_SIZES, "bf16", state_bytes=8)
_TOLERANCE = 1e-2  # Rounding the output to bf16 alone costs 1.7e-3.
_TIMED_CALLS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")


def run(options: argparse.Namespace) -> int:
    import torch

    from flashinfer_like import chunk_gated_delta_rule, reference
    from flashinfer_like._core import runtime

    device = torch.device("cpu") if options.cpu else _best_device()
    described = runtime.describe(device)
    print_plan(_SHAPE, described, plan_prefill(_SHAPE, described))
    print(end="", flush=True)
    inputs = _inputs(device)

    def timed_call() -> tuple[Any, float]:
        start = time.perf_counter()
        result = chunk_gated_delta_rule(
            **inputs, output_final_state=True, max_seqlen=_SHAPE.max_seqlen
        )
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return result, time.perf_counter() - start

    results, first = timed_call()
    later = statistics.median(timed_call()[1] for _ in range(_TIMED_CALLS))
    print(f"time       {later * 1e3:.3f} ms a call; the first, with the JIT, took {first:.2f} s")

    expected = reference.gated_delta_rule(**inputs)
    errors = [reference.relative_error(*pair) for pair in zip(results, expected, strict=True)]
    print("error      output {:.1e}, final state {:.1e} (relative L2 to float64)".format(*errors))
    if not all(error <= _TOLERANCE for error in errors):
        print(f"error: the result is wrong; the limit is {_TOLERANCE:.0e}", file=sys.stderr)
        return 1
    return 0


def _best_device() -> "torch.device":
    import torch

    from flashinfer_like._core import runtime

    if not torch.cuda.is_available():
        print("torch sees no GPU, so this runs on the CPU.")
        return torch.device("cpu")
    gpu = torch.device("cuda", torch.cuda.current_device())
    name = torch.cuda.get_device_name(gpu)
    try:
        plan_prefill(_SHAPE, runtime.describe(gpu))
    except ValueError as error:
        print(f"There is no kernel for the {name} ({error}), so this runs on the CPU.")
        return torch.device("cpu")
    print(f"This runs on the {name}.")
    return gpu


def _inputs(device: "torch.device") -> dict[str, Any]:
    import torch

    generator = torch.Generator().manual_seed(0)

    def normal(*size: int) -> torch.Tensor:
        return torch.randn(size, generator=generator).to(device)

    tokens, heads = _SHAPE.tokens, _SHAPE.heads
    # From a head that never forgets to one that soon does: fast decay would hide a wrong state.
    rates = torch.tensor([0.0, 1e-3, 3e-2, 1.0], device=device)
    return {
        "q": normal(tokens, _SHAPE.q_heads, _SHAPE.key_dim).bfloat16(),
        "k": normal(tokens, _SHAPE.k_heads, _SHAPE.key_dim).bfloat16(),
        "v": normal(tokens, _SHAPE.v_heads, _SHAPE.value_dim).bfloat16(),
        "g": (-rates * normal(tokens, heads).abs()).exp(),
        "beta": normal(tokens, heads).sigmoid(),
        "initial_state": normal(_SHAPE.sequences, heads, _SHAPE.value_dim, _SHAPE.key_dim),
        "cu_seqlens": torch.tensor([0, *itertools.accumulate(_LENGTHS)], device=device),
        "use_qk_l2norm_in_kernel": True,
    }
