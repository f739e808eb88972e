"""A whole Qwen3.5 GDN layer of transformers, projections included, with the adapter off and on."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from flashinfer_like.integrations import transformers as adapter
from flashinfer_like.reference import relative_error

from .shapes import Shape
from .timing import WallTimer, synchronize

# Qwen3.5's default: 4096 at 32 value heads.
_HIDDEN_PER_VALUE_HEAD = 128


class Step(NamedTuple):
    name: str
    off_us: float
    on_us: float
    difference: float  # relative L2, between the two outputs


def describe_baseline() -> str:
    """Which code transformers ran. Known only after `compare`."""
    kernels = "FLA's kernels" if "fla" in sys.modules else "its PyTorch functions"
    return f"transformers {sys.modules['transformers'].__version__} with {kernels}"


@torch.no_grad()
def compare(shape: Shape, device: torch.device, repeats: int) -> list[Step]:
    """Time a prefill into a fresh cache, and then a decode step."""
    torch.manual_seed(0)
    config, layer = _build(shape, device)
    size = (len(shape.lengths), shape.lengths[0] + 1, config.hidden_size)
    hidden = torch.randn(size, dtype=torch.bfloat16, device=device)
    prompt, token = hidden[:, :-1].contiguous(), hidden[:, -1:].contiguous()

    def measure(call: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
        def finish() -> None:
            call()
            synchronize(device)

        output = call()
        return WallTimer(device, repeats).measure({"layer": finish})["layer"], output

    def run() -> dict[str, tuple[float, torch.Tensor]]:
        new_cache = importlib.import_module("transformers").DynamicCache
        cache = new_cache(config=config)
        layer(prompt, cache)
        return {
            "prefill": measure(lambda: layer(prompt, new_cache(config=config))),
            "decode": measure(lambda: layer(token, cache)),
        }

    adapter.disable()
    off = run()
    adapter.enable()
    try:
        on = run()
    finally:
        adapter.disable()
    return [
        Step(name, off[name][0], on[name][0], relative_error(on[name][1], off[name][1]))
        for name in off
    ]


def _build(shape: Shape, device: torch.device) -> tuple[Any, Any]:
    qwen = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    config = qwen.Qwen3_5TextConfig(
        hidden_size=_HIDDEN_PER_VALUE_HEAD * shape.value_heads,
        num_hidden_layers=1,
        layer_types=["linear_attention"],
        linear_num_key_heads=shape.key_heads,
        linear_num_value_heads=shape.value_heads,
    )
    with device:
        layer = qwen.Qwen3_5GatedDeltaNet(config, layer_idx=0)
        # From heads that remember thousands of tokens to heads that forget at once.
        layer.A_log.copy_(torch.linspace(-8, 0, shape.value_heads))
    return config, layer.eval().bfloat16()
