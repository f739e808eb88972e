"""Our kernels in place of the Triton ones that vLLM's Kimi Linear layer calls."""

import importlib
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from flashinfer_like.integrations import _engine_kda, _engine_kda_steps
from flashinfer_like.integrations._engine_calls import Original
from flashinfer_like.integrations.plugins import logger_for
from flashinfer_like.integrations.support import card_of, why_not_in_engine

_LAYER_MODULE = "vllm.model_executor.layers.mamba.gdn.kimi_gdn_linear_attn"
# The layer imports from it at each step. It brings a whole model with it, so we wait for a layer.
_KERNEL_MODULE = "vllm.models.kimi_k3.nvidia.ops.third_party.kda"

# The dtype and head size of each model that we took over.
_taken: set[tuple[torch.dtype, int]] = set()
_stepped: set[tuple[torch.dtype, int]] = set()  # Those whose decode and drafts we take too.
# vLLM makes a new tensor of checkpoint offsets for each batch, and hands it to every layer.
_tables_by_offsets = WeakTensorKeyDictionary()


def install() -> None:
    layer = importlib.import_module(_LAYER_MODULE).KimiGatedDeltaNetAttention
    original = layer.__init__

    @wraps(original)
    def build(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        _choose(self.A_log.device, self.model_config.dtype, self.head_dim)

    layer.__init__ = build


def _choose(device: torch.device, dtype: torch.dtype, size: int) -> None:
    if (dtype, size) in _taken:  # by an earlier layer
        return
    reason = why_not_in_engine(card_of(device), dtype, size, size, by_channel=True)
    keys = torch.zeros(1, 1, size, dtype=dtype, device=device)
    if not _engine_kda.takes_over(logger_for("vllm"), "vLLM's Triton kernel", reason, keys, size):
        return
    if not _taken:
        _hook(importlib.import_module(_KERNEL_MODULE))
    _taken.add((dtype, size))
    if _engine_kda_steps.takes_over(keys, size):
        _stepped.add((dtype, size))


def _hook(module: Any) -> None:
    hooks: dict[str, Original] = {
        "chunk_kda_with_fused_gate": _prefill,
        "fused_recurrent_kda_packed_decode": partial(_step, _engine_kda_steps.vllm_decode),
        "fused_recurrent_kda": partial(_step, _engine_kda_steps.vllm_verify),
    }
    vars(module).update({name: partial(hooks[name], getattr(module, name)) for name in hooks})


def _step(ours: Original, original: Original, **given: Any) -> Any:
    rows = given["q"] if "q" in given else given["mixed_qkv"]
    stepped = (rows.dtype, given["initial_state"].shape[-1]) in _stepped
    return (ours if stepped else original)(**given)


def _checkpointing(snapshots: Tensor | None, offsets: Tensor | None) -> dict[str, Any]:
    if snapshots is None or offsets is None:
        return {}
    if (tables := _tables_by_offsets.get(offsets)) is None:
        tables = _engine_kda.snapshot_tables(offsets[: len(snapshots)])
        _tables_by_offsets[offsets] = tables
    return {"state_checkpoints": snapshots, **tables}


def _prefill(original: Original, **given: Any) -> tuple[Tensor, Tensor]:
    """From gathered states, which vLLM then scatters."""
    q, output = given["q"], given.get("out")
    usual = len(q) == 1 and given.get("output_final_state")
    if not usual or (q.dtype, q.shape[-1]) not in _taken:
        result: tuple[Tensor, Tensor] = original(**given)
        return result
    same = "scale", "initial_state", "lower_bound", "cu_seqlens", "use_qk_l2norm_in_kernel"
    output, states = _engine_kda.prefill(
        tuple(given[name] for name in ("q", "k", "v", "raw_g", "raw_beta")),
        given["A_log"],
        dt_bias=given["g_bias"],
        output=None if output is None else output[0],
        output_final_state=True,
        **_checkpointing(given.get("checkpoint_state"), given.get("checkpoint_offsets")),
        **{name: given[name] for name in same if name in given},
    )
    return output[None], states
