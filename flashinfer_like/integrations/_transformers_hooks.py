"""What the transformers adapter runs. Each hook takes the function that it replaces first."""

import logging
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import layer
from flashinfer_like._core.boundary import wants_gradient
from flashinfer_like.integrations import fla, support

Original = Callable[..., Any]

NORM_ACTIVATIONS = ("silu", "sigmoid")
_CONV_ACTIVATIONS = {None: None, "silu": "silu", "swish": "silu"}

logger = logging.getLogger(f"{__package__}.transformers")


def is_loaded(module: str, function: str) -> bool:
    """Whether transformers found this kernel. A package's name proves nothing: any folder on
    sys.path can be imported, and FLA's root can be where its kernels cannot."""
    return callable(getattr(sys.modules.get(module), function, None))


def has_fla(by_channel: bool, form: str) -> bool:
    """`form` is "chunk" for a prefill, or "fused_recurrent" for a step."""
    rule = "kda" if by_channel else "gated_delta_rule"
    return is_loaded(f"fla.ops.{rule}", f"{form}_{rule}")


def on_cpu_only(hook: Original, original: Original, x: Tensor, *more: Any, **given: Any) -> Any:
    """For a step that another package has a GPU kernel for."""
    return hook(original, x, *more, **given) if x.is_cpu else original(x, *more, **given)


def delta_rule(
    original: Original, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **given: Any
) -> Any:
    """GDN, or KDA if g has an axis of channels. KDA's layers do not rename the offsets."""
    by_channel = g.ndim == 4
    state, offsets = given.get("initial_state"), given.get("cu_seqlens")
    if offsets is None and by_channel and given.get("cu_seq_lens_q") is not None:
        given["cu_seqlens"] = offsets = given.pop("cu_seq_lens_q")
    if offsets is None and given.get("seq_idx") is not None:
        raise ValueError("seq_idx was given alone; packed sequences need cu_seq_lens_q too")
    if offsets is not None and q.shape[0] != 1:
        raise ValueError(f"the batch has {q.shape[0]} rows; with cu_seq_lens_q it must have 1")
    if offsets is not None and state is not None and offsets.shape[0] > 2:
        raise ValueError("cu_seq_lens_q packs several sequences; a cache can continue only one")
    if not q.dtype == k.dtype == v.dtype:
        ours = _hand_over("q, k and v differ in dtype")
    else:
        ours = _has_kernel(q.device, q.dtype, int(k.shape[-1]), int(v.shape[-1]), by_channel)
    if ours:
        # The other keywords come from the model's forward, and transformers drops them too.
        final, norm = given.get("output_final_state"), given.get("use_qk_l2norm_in_kernel")
        return (fla.chunk_kda if by_channel else fla.chunk_gated_delta_rule)(
            q, k, v, g, beta, initial_state=state, output_final_state=bool(final),
            use_qk_l2norm_in_kernel=bool(norm), cu_seqlens=offsets,
        )  # fmt: skip
    if offsets is None or (q.is_cuda and has_fla(by_channel, "chunk")):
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


def convolve(
    original: Original,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *more: Any,
    **given: Any,
) -> Any:
    """Convolve x, which is [B, channels, T], with a window of zeros before each packed sequence."""
    offsets, numbers = given.get("cu_seq_lens_q"), given.get("seq_idx")
    dilation, (batch, channels, length) = given.get("dilation", 1), x.shape
    gap = (weight.shape[-1] - 1) * dilation
    if offsets is not None and length <= gap + 1:  # A cache pads so short a batch on the left.
        offsets = offsets + (length - offsets[-1])
    described = numbers is None if offsets is None else batch == 1
    if described and not more and dilation == 1 and _convolves(x, weight, bias, activation):
        if offsets is None or len(offsets) == 2:  # One sequence may follow a cache's window.
            offsets = _rows_of(x)
        rows: Any = layer.causal_conv1d(
            x.mT.flatten(0, 1), weight, bias,
            activation=_CONV_ACTIVATIONS[activation], cu_seqlens=offsets,
        )  # fmt: skip
        return rows.view(batch, length, channels).mT
    if offsets is None:
        return original(x, weight, bias, activation, *more, **given)
    if dilation != 1 and numbers is None:
        raise ValueError("this model's n-gram layer needs seq_idx beside cu_seq_lens_q")
    places = torch.arange(length, device=x.device)
    places = places + gap * torch.bucketize(places, offsets[1:-1].long(), right=True)
    spread = x.new_zeros(batch, channels, length + gap * (offsets.shape[0] - 2))
    spread.index_copy_(2, places, x)
    result = original(spread, weight, bias, activation, *more, **given | {"seq_idx": None})
    return result.index_select(2, places)


def convolve_step(
    original: Original,
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    **given: Any,
) -> Any:
    """One token. The state has one entry more than the window, which nothing reads."""
    usual = not given and x.shape[2:] == (1,) and state.shape[-1] == weight.shape[-1]
    usual = usual and not wants_gradient((x, state, weight, bias))
    if not (usual and _convolves(x, weight, bias, activation, state)):
        return original(x, state, weight, bias, activation, **given)
    state.select(2, 0).copy_(state.select(2, 1))
    window = state[..., 1:]
    rows: Any = layer.causal_conv1d(
        x.squeeze(2), weight, bias, activation=_CONV_ACTIVATIONS[activation],
        cu_seqlens=_rows_of(x), initial_state=window, output_state=window,
    )  # fmt: skip
    return rows.unsqueeze(2)


def norm(original: Original) -> Original:
    """The `forward` of a gated norm's class."""

    def forward(self: Any, hidden_states: Tensor, gate: Tensor) -> Any:
        x, weight, activation = hidden_states, self.weight, self.activation
        usual = activation in NORM_ACTIVATIONS and (gate.dtype, gate.shape) == (x.dtype, x.shape)
        if not (usual and _are_usual(x, gate, weight) and _takes(x.device, x.dtype, len(weight))):
            return original(self, x, gate)
        return layer.gated_rms_norm(x, gate, weight, self.variance_epsilon, activation=activation)

    return forward


def _rows_of(x: Tensor) -> Tensor | None:
    """The offsets of a batch whose rows are the sequences."""
    batch, _, length = x.shape
    return None if batch == 1 else torch.arange(0, batch * length + 1, length, device=x.device)


def _convolves(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: object, *others: Tensor
) -> bool:
    usual = activation in _CONV_ACTIVATIONS and 2 <= weight.shape[-1] <= 4 and x.shape[2] > 0
    return (
        usual
        and _are_usual(x, weight, bias, *others)
        and _takes(x.device, x.dtype, len(weight), False)
    )


def _are_usual(*tensors: Tensor | None) -> bool:
    """A sharded or quantised parameter is of another class."""
    plain, floats = (Tensor, torch.nn.Parameter), (torch.bfloat16, torch.float16, torch.float32)
    return all(x is None or (type(x) in plain and x.dtype in floats) for x in tensors)


# torch.compile can trace neither the planner nor a logger, so it runs these while tracing.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernel(
    device: torch.device, dtype: torch.dtype, key_dim: int, value_dim: int, by_channel: bool
) -> bool:
    # Asked here, because torch 2.11 answers True to any code that it traces.
    if torch.compiler.is_exporting():
        return bool(_hand_over("the model is being exported"))
    reason = support.why_no_kernel(support.card_of(device), dtype, key_dim, value_dim, by_channel)
    return reason is None or _hand_over(reason)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _takes(device: torch.device, dtype: torch.dtype, columns: int, norm: bool = True) -> bool:
    """For the convolution or the norm. Where a layer has no kernel, the delta rule says why."""
    card = support.card_of(device)
    return not torch.compiler.is_exporting() and support.takes_rows(card, dtype, columns, norm)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hand_over(reason: str) -> bool:
    support.announce(logger, "transformers", reason, "layers")
    return False
