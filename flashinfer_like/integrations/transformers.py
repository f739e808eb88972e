"""Run the Gated DeltaNet layers of Hugging Face transformers on our kernels.

Each model family calls module-level functions, so replacing them reaches models that are already
built. Every replacement takes transformers' own function first.
"""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flashinfer_like._core.boundary import wants_gradient
from flashinfer_like.integrations import fla, support

__all__ = ["FAMILIES", "disable", "enable"]

_OLDEST_VERSION = (5, 17)
_PREFILL = "torch_chunk_gated_delta_rule"
_DECODE = "torch_recurrent_gated_delta_rule"
_CONVOLUTION = "causal_conv1d_fn"

_Original = Callable[..., Any]

_logger = logging.getLogger(__name__)
_originals: dict[tuple[ModuleType, str], _Original] = {}


def _find_families() -> tuple[str, ...]:
    """Read the models' sources, because importing them all would take a minute."""
    spec, definition = importlib.util.find_spec("transformers"), f"def {_PREFILL}(".encode()
    paths = Path(spec.origin).parent.glob("models/*/modeling_*.py") if spec and spec.origin else ()
    return tuple(sorted({path.parent.name for path in paths if definition in path.read_bytes()}))


FAMILIES = _find_families()


def enable() -> None:
    """Use our kernels in every model of FAMILIES, in this process, until `disable`.

    A checkpoint's own code is covered too, if it is loaded and defines the same functions.
    A call that we have no kernel for goes to transformers' own function. So does one that needs
    gradients where we have no backward pass.

    Raises:
        RuntimeError: The installed transformers is too old, or lacks the functions to replace.
    """
    version = importlib.import_module("transformers").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise RuntimeError(f"transformers is {version}; the adapter needs {oldest} or later")
    own = [importlib.import_module(f"transformers.models.{f}.modeling_{f}") for f in FAMILIES]
    if not own or not all(hasattr(module, _PREFILL) for module in own):
        raise RuntimeError(f"transformers {version} has no function {_PREFILL} to replace")
    hooks: dict[str, _Original] = {_PREFILL: _delta_rule, _CONVOLUTION: _convolution}
    # Those imports load FLA if it works. Its one-token kernel is a single launch, and stays.
    work = "prefill, leaving one-token steps to FLA," if "fla" in sys.modules else "layers"
    if "fla" not in sys.modules:
        hooks[_DECODE] = _delta_rule
    for path, module in list(sys.modules.items()):
        if not path.startswith("transformers") or _PREFILL not in getattr(module, "__dict__", ()):
            continue
        if missing := [name for name in hooks if not callable(vars(module).get(name))]:
            support.announce(_logger, path, f"it does not define {missing[0]}", "layers")
            continue
        for name, hook in hooks.items():
            original = _originals.setdefault((module, name), getattr(module, name))
            setattr(module, name, partial(hook, original))
    support.announce(_logger, f"transformers {version} ({', '.join(FAMILIES)})", None, work)


def disable() -> None:
    """Give transformers its own functions back. Caches that are in use stay valid."""
    while _originals:
        (module, name), original = _originals.popitem()
        setattr(module, name, original)
    support.announce.cache_clear()


def _delta_rule(
    original: _Original, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **given: Any
) -> Any:
    state, offsets = given.get("initial_state"), given.get("cu_seqlens")
    if offsets is None and given.get("seq_idx") is not None:
        raise ValueError("seq_idx was given alone; packed sequences need cu_seq_lens_q too")
    if offsets is not None and q.shape[0] != 1:
        raise ValueError(f"the batch has {q.shape[0]} rows; with cu_seq_lens_q it must have 1")
    if offsets is not None and state is not None and offsets.shape[0] > 2:
        raise ValueError("cu_seq_lens_q packs several sequences; a cache can continue only one")
    if not q.dtype == k.dtype == v.dtype:
        ours = _hand_over("q, k and v differ in dtype")
    else:
        trains = _needs_gradients(q, k, v, g, beta, state)
        ours = _has_kernel(q.device, q.dtype, int(k.shape[-1]), int(v.shape[-1]), trains)
    if ours:
        # The other keywords come from the model's forward, and transformers drops them too.
        final, norm = given.get("output_final_state"), given.get("use_qk_l2norm_in_kernel")
        return fla.chunk_gated_delta_rule(
            q, k, v, g, beta, initial_state=state, output_final_state=bool(final),
            use_qk_l2norm_in_kernel=bool(norm), cu_seqlens=offsets,
        )  # fmt: skip
    if offsets is None or (q.is_cuda and "fla.ops.gated_delta_rule" in sys.modules):
        return original(q, k, v, g=g, beta=beta, **given)
    # transformers' PyTorch function either ignores the offsets or refuses them.
    alone = given | {"cu_seqlens": None, "seq_idx": None, "output_final_state": True}
    output = torch.zeros_like(v)
    states = g.new_zeros(len(offsets) - 1, v.shape[2], k.shape[3], v.shape[3], dtype=torch.float32)
    for index, (start, end) in enumerate(pairwise(offsets.tolist())):
        if start < end:
            *qkv, gate, rate = (x[:, start:end] for x in (q, k, v, g, beta))
            output[:, start:end], states[index] = original(*qkv, g=gate, beta=rate, **alone)
    return output, states if given.get("output_final_state") else None


def _convolution(original: _Original, x: Tensor, weight: Tensor, *args: Any, **given: Any) -> Any:
    """Convolve x, which is [B, channels, T], with a window of zeros before each packed sequence."""
    offsets, dilation = given.get("cu_seq_lens_q"), given.get("dilation", 1)
    if offsets is None:
        return original(x, weight, *args, **given)
    if dilation != 1 and given.get("seq_idx") is None:
        raise ValueError("this model's n-gram layer needs seq_idx beside cu_seq_lens_q")
    length, gap = x.shape[-1], (weight.shape[-1] - 1) * dilation
    if length <= gap + 1:  # A cache pads so short a batch on the left.
        offsets = offsets + (length - offsets[-1])
    places = torch.arange(length, device=x.device)
    places = places + gap * torch.bucketize(places, offsets[1:-1].long(), right=True)
    spread = x.new_zeros(*x.shape[:2], length + gap * (offsets.shape[0] - 2))
    result = original(spread.index_copy_(2, places, x), weight, *args, **given | {"seq_idx": None})
    return result.index_select(2, places)


def _needs_gradients(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        return wants_gradient(tensors)
    # Reentrant checkpointing runs a layer first without gradients and then with them, and both
    # runs must round alike. The first is inside an autograd.Function, where forward mode is off.
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_fwd_grad_enabled()
        or torch.is_inference_mode_enabled()
    )


# torch.compile can trace neither the planner nor a logger, so it runs these while tracing.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernel(
    device: torch.device, dtype: torch.dtype, key_dim: int, value_dim: int, trains: bool = False
) -> bool:
    # Asked here, because torch 2.11 answers True to any code that it traces.
    if torch.compiler.is_exporting():
        return bool(_hand_over("the model is being exported"))
    reason = support.why_no_kernel(support.card_of(device), dtype, key_dim, value_dim, trains)
    return reason is None or _hand_over(reason)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hand_over(reason: str) -> bool:
    support.announce(_logger, "transformers", reason, "layers")
    return False
