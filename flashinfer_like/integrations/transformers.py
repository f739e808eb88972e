"""Run the GDN, KDA and attention layers of Hugging Face transformers on our kernels.

Each model family calls module-level functions and a norm's `forward`, so replacing them reaches
models that are already built. Attention is registered under a name, which a model must ask for.
"""

import importlib
import importlib.util
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from flashinfer_like.integrations import _transformers_hooks as hooks
from flashinfer_like.integrations import support
from flashinfer_like.integrations._transformers_attention import attend, selector
from flashinfer_like.integrations._transformers_masks import NAME, describe
from flashinfer_like.norm import reference

__all__ = ["FAMILIES", "disable", "enable"]

_OLDEST_VERSION = (5, 17)
# A family's prefill, and its one-token twin.
_RULES = {
    "torch_chunk_gated_delta_rule": "torch_recurrent_gated_delta_rule",
    "chunk_kimi_delta_attention": "recurrent_kimi_delta_attention",
}
_CONVOLUTION = "causal_conv1d_fn"
_CONVOLUTION_STEP = "causal_conv1d_update"
_SELECTION = "_check_and_adjust_attn_implementation"

_originals: dict[tuple[object, str], hooks.Original] = {}
_registered: list[tuple[dict[str, object], str]] = []


def _find_families() -> tuple[str, ...]:
    """Read the models' sources, because importing them all would take a minute."""
    spec = importlib.util.find_spec("transformers")
    paths = Path(spec.origin).parent.glob("models/*/modeling_*.py") if spec and spec.origin else ()
    definitions = [f"def {name}(".encode() for name in _RULES]
    texts = ((path.parent.name, path.read_bytes()) for path in paths)
    return tuple(sorted({name for name, text in texts if any(x in text for x in definitions)}))


FAMILIES = _find_families()


def enable() -> None:
    """Run the GDN and KDA layers of transformers' models on these kernels, until `disable`.

    It replaces the delta rule, the convolution and the gated norm of every model in FAMILIES, in
    the whole process, for inference and for training. That includes models that are already built,
    and a checkpoint's own code if it is loaded and defines the same functions. A call for which
    there is no kernel goes to transformers' own function.

    Any model can then also ask for `attn_implementation="flashinfer_like"`, which runs its softmax
    attention on `varlen_attention`.

    Raises:
        RuntimeError: transformers is older than 5.17, or lacks the functions to replace.
    """
    version = importlib.import_module("transformers").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise RuntimeError(f"transformers is {version}; the adapter needs {oldest} or later")
    own = [importlib.import_module(f"transformers.models.{f}.modeling_{f}") for f in FAMILIES]
    if not own or not all(map(_prefill_of, own)):
        raise RuntimeError(
            f"transformers {version} has no function {' or '.join(_RULES)} to replace"
        )
    # Those imports load FLA if it works. Its one-token kernel is a single launch, and stays.
    left = {name: hooks.has_fla("kimi" in name, "fused_recurrent") for name in _RULES}
    work = "prefill, leaving a GPU's one-token steps to FLA," if any(left.values()) else "layers"
    for path, module in list(sys.modules.items()):
        if not path.startswith("transformers") or not (prefill := _prefill_of(module)):
            continue
        needed: dict[str, hooks.Original] = {
            prefill: hooks.delta_rule,
            _CONVOLUTION: hooks.convolve,
        }
        if not left[prefill] or _RULES[prefill] in vars(module):
            needed[_RULES[prefill]] = _step(hooks.delta_rule, left[prefill])
        if missing := [name for name in needed if not callable(vars(module).get(name))]:
            support.announce(hooks.logger, path, f"it does not define {missing[0]}", "layers")
            continue
        for name, hook in needed.items():
            setattr(module, name, partial(hook, _original(module, name)))
        if _CONVOLUTION_STEP in vars(module):
            step = _step(hooks.convolve_step, hooks.is_loaded("causal_conv1d", _CONVOLUTION_STEP))
            setattr(module, _CONVOLUTION_STEP, partial(step, _original(module, _CONVOLUTION_STEP)))
        for name, kind in vars(module).items():
            if name.endswith("RMSNormGated") and _is_our_norm(kind):
                kind.forward = hooks.norm(_original(kind, "forward"))
    _register_attention()
    support.announce(hooks.logger, f"transformers {version} ({', '.join(FAMILIES)})", None, work)


def disable() -> None:
    """Give transformers its own functions back. Caches that are in use stay valid.

    A model that has asked for our attention needs another implementation before it runs again.
    """
    while _registered:
        registry, name = _registered.pop()
        registry.pop(name, None)
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)
    support.announce.cache_clear()


def _register_attention() -> None:
    library = importlib.import_module("transformers")
    for interface, function in (
        (library.AttentionInterface, attend),
        (library.AttentionMaskInterface, describe),
    ):
        interface.register(NAME, function)
        _registered.append((interface._global_mapping, NAME))
    model = library.PreTrainedModel
    setattr(model, _SELECTION, selector(_original(model, _SELECTION)))


def _step(hook: hooks.Original, left_on_gpu: bool) -> hooks.Original:
    return partial(hooks.on_cpu_only, hook) if left_on_gpu else hook


def _prefill_of(module: object) -> str | None:
    return next((name for name in _RULES if name in getattr(module, "__dict__", ())), None)


def _original(owner: object, name: str) -> hooks.Original:
    return _originals.setdefault((owner, name), getattr(owner, name))


def _is_our_norm(kind: Any) -> bool:
    """Try its `forward` on the three attributes that we know: a class's name proves nothing."""
    values = torch.arange(40, dtype=torch.float32, device="cpu").sin().view(5, 8)
    x, gate, weight = values[:2], values[2:4], values[4]
    try:
        forward = _originals.get((kind, "forward")) or vars(kind)["forward"]
        for activation in hooks.NORM_ACTIVATIONS:
            known = SimpleNamespace(weight=weight, variance_epsilon=0.1, activation=activation)
            exact = reference.gated_rms_norm(x, gate, weight, 0.1, activation)
            torch.testing.assert_close(forward(known, x, gate), exact.float())
    except Exception:
        return False
    return True
