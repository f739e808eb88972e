"""The vLLM plugin: our prefill in vLLM's GDN layer, on the route that it has for FlashInfer.

That route runs prepare, gather, prefill and scatter. Here the prefill does all four, on the pool
in place, and the other three launch nothing. Drafts come to our kernel too. Every hook takes vLLM's
own function first.
"""

import importlib
from collections.abc import Callable
from functools import cache, partial, partialmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import _engine_steps, _vllm_kda
from flashinfer_like.integrations.plugins import logger_for
from flashinfer_like.integrations.support import Card, announce, takes_steps, why_not_in_engine
from flashinfer_like.warming import warmup

_LAYER_MODULE = "vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn"
_UPDATE = "fused_sigmoid_gating_delta_rule_update"

_Original = Callable[..., Any]

_logger = logger_for("vllm")
# The dtype and head sizes of each model that we took over.
_taken: set[tuple[torch.dtype, int, int]] = set()
_stepped: set[tuple[torch.dtype, int, int]] = set()  # Those whose drafts we take too.


class _RawGate(NamedTuple):
    """A gate as the projection left it. It is no tensor, so that nothing can take it for alpha."""

    values: Tensor

    def unsqueeze(self, dim: int) -> "_RawGate":
        return _RawGate(self.values.unsqueeze(dim))


def install() -> None:
    """Replace the choice and the steps. `plugins.register_vllm` calls this once in a process."""
    module: Any = importlib.import_module(_LAYER_MODULE)
    layer = module.QwenGatedDeltaNetAttention
    # Every original is fetched before any is replaced: the hooks work only together.
    functions = {
        "_resolve_gdn_prefill_backend": partial(
            _choose, module._resolve_gdn_prefill_backend, module.current_platform
        ),
        "fused_post_conv_prep": partial(_prepare, module.fused_post_conv_prep),
        "fi_chunk_gated_delta_rule": partial(_prefill_rows, module.fi_chunk_gated_delta_rule),
        "scatter_states": partial(_scatter, module.scatter_states),
        _UPDATE: partial(_update, getattr(module, _UPDATE)),
    }
    method = partialmethod(_prefill_in_pool, module, layer._forward_flashinfer_prefill)
    vars(module).update(functions)
    layer._forward_flashinfer_prefill = method
    _vllm_kda.install()


def _choose(original: _Original, platform: Any, config: Any) -> tuple[str, str]:
    """Pick the route. The layer and the metadata builder both ask, and lay out their work by it."""
    requested, chosen = original(config)
    dtype, model = config.model_config.dtype, config.model_config.hf_text_config
    key_dim, value_dim = (getattr(model, f"linear_{x}_head_dim", 0) for x in ("key", "value"))
    reason: str | None
    if not (key_dim and value_dim):
        reason = "the model has no GDN layer"
    elif requested not in ("auto", "flashinfer"):
        reason = f"--gdn-prefill-backend is {requested}"
    elif (card := _card_of(platform)) is None:
        reason = "the plugin needs vLLM's CUDA platform"
    else:
        reason = why_not_in_engine(card, dtype, key_dim, value_dim)
    announce(_logger, f"vLLM's {chosen} backend", reason)
    if reason is not None:
        return requested, chosen
    _taken.add((dtype, key_dim, value_dim))
    if card is not None and takes_steps(card, key_dim, value_dim):
        _stepped.add((dtype, key_dim, value_dim))
    return requested, "flashinfer"


def _card_of(platform: Any) -> Card | None:
    """vLLM is asked, because torch would start CUDA in a process that may yet fork."""
    capability = platform.get_device_capability() if platform.is_cuda() else None
    return None if capability is None else (capability.major, capability.minor)


def _prepare(original: _Original, **given: Any) -> Any:
    """Split the convolution's output into views, and leave norms and gates to the kernel."""
    mixed, key_dim, value_dim = given["conv_output"], given["head_k_dim"], given["head_v_dim"]
    # Only a FlashInfer prefill asks for exp(g). The kernel's sigmoid has no factor.
    fusable = given["output_g_exp"] and given["apply_l2norm"] and given["beta_scale"] == 1
    if not (fusable and (mixed.dtype, key_dim, value_dim) in _taken):
        return original(**given)
    width = given["num_k_heads"] * key_dim
    q, k, v = mixed.split([width, width, mixed.shape[1] - 2 * width], dim=1)
    return (
        q.unflatten(1, (-1, key_dim)),
        k.unflatten(1, (-1, key_dim)),
        v.unflatten(1, (-1, value_dim)),
        _RawGate(given["a"]),
        _RawGate(given["b"]),
    )


def _prefill_in_pool(
    layer: Any,
    module: Any,
    original: _Original,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | _RawGate,
    beta: Tensor | _RawGate,
    attn_metadata: Any,
    **buffers: Any,
) -> Any:
    """Prefill a batch. None stands for the final states, which are in the pool already."""
    if (q.dtype, k.shape[-1], v.shape[-1]) not in _taken:
        return original(layer, q, k, v, g, beta, attn_metadata, **buffers)

    options: dict[str, Any]
    if isinstance(g, _RawGate) and isinstance(beta, _RawGate):
        options = {
            "g": g.values[0],
            "beta": beta.values[0],
            "A_log": layer.A_log,
            "dt_bias": layer.dt_bias,
            "use_gate_in_kernel": True,
            "beta_is_logit": True,
            "use_qk_l2norm_in_kernel": True,
        }
    else:
        options = {"g": g[0], "beta": beta[0]}
    plan = attn_metadata.flashinfer_checkpoint_plan
    if plan is not None:
        (rows,) = module.current_workspace_manager().get_simultaneous(layer._checkpoint_buffer_spec)
        options |= {
            "state_checkpoints": rows[: plan.num_checkpoints],
            "checkpoint_cu_starts": plan.cu_starts,
            "checkpoint_every_n_tokens": plan.every_n_tokens,
            "checkpoint_state_indices": plan.slots,
        }
    pool = buffers["ssm_state"]
    output: Any = gdn_prefill.chunk_gated_delta_rule(
        q[0],
        k[0],
        v[0],
        output=buffers["output"],
        cu_seqlens=attn_metadata.prefill_query_start_loc,
        initial_state=pool,
        output_state=pool,
        state_indices=attn_metadata.prefill_state_indices,
        has_initial_state=attn_metadata.prefill_has_initial_state,
        batch_invariant=module.envs.VLLM_BATCH_INVARIANT,
        **options,
    )
    if plan is not None:
        # This launch has to stay, as it saves the convolution's window with each state.
        layer._checkpoint_exporter.export(
            attn_metadata.checkpoint,
            raw_qkv=buffers["conv_input"],
            conv_state=buffers["conv_state"],
            cu_seqlens=attn_metadata.non_spec_query_start_loc,
            recurrent_checkpoint=options["state_checkpoints"],
            recurrent_state=pool,
            recurrent_rows=plan.rows,
        )
    return output[None], None


def _scatter(original: _Original, pool: Tensor, states: Tensor | None, slots: Tensor) -> None:
    if states is not None:
        original(pool, states, slots)


def _update(original: _Original, **given: Any) -> Any:
    if (given["q"].dtype, given["k"].shape[-1], given["v"].shape[-1]) not in _stepped:
        return original(**given)
    return _engine_steps.vllm_update(original, **given)


@cache
def _load_steps(device: torch.device, dtype: torch.dtype) -> None:
    warmup(device, dtype, decode=False, steps=True)


def _prefill_rows(
    original: _Original, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **options: Any
) -> Any:
    """Prefill from gathered states. vLLM's warm-up comes this way, and so compiles our kernel."""
    if (q.dtype, k.shape[-1], v.shape[-1]) not in _taken:
        return original(q, k, v, g, beta, **options)
    if (q.dtype, k.shape[-1], v.shape[-1]) in _stepped:
        _load_steps(q.device, q.dtype)
    options.setdefault("use_qk_l2norm_in_kernel", True)
    result = gdn_prefill.chunk_gated_delta_rule(q[0], k[0], v[0], g[0], beta[0], **options)
    output, state = (result, None) if isinstance(result, Tensor) else result
    return output[None], state
