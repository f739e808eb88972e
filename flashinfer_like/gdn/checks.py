"""Everything that can be checked from shapes, dtypes, devices and options."""

import math
from numbers import Integral, Real

import torch

from flashinfer_like.dispatch import CHUNK
from flashinfer_like.dispatch.limits import MAX_TOKENS
from flashinfer_like.gdn.arguments import (
    INDICES,
    STATES,
    TENSORS,
    TILED,
    WRITTEN,
    Layouts,
    Options,
    public_name,
)
from flashinfer_like.layout import Layout

FLOATS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
_STATE_DTYPES = (*FLOATS, torch.float8_e4m3fn, torch.float8_e5m2)
_INTEGERS = tuple(
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
_DTYPES = {
    **dict.fromkeys((*TILED, "g", "beta", "A_log", "dt_bias"), tuple(FLOATS)),
    **dict.fromkeys(STATES, _STATE_DTYPES),
    **dict.fromkeys(INDICES, _INTEGERS),
    "has_initial_state": (torch.bool,),
}
_INTEGRAL = (int, Integral)  # The abstract class alone is ten times slower to test.
_FLAGS = (
    "output_final_state",
    "use_qk_l2norm_in_kernel",
    "use_gate_in_kernel",
    "beta_is_logit",
    "batch_invariant",
)
BACKENDS = ("auto", "flashinfer", "cake_gdn", "portable")
_CHOICES = {"backend": BACKENDS, "gate_domain": ("linear", "log")}


def check_types(tensors: tuple[object, ...], options: Options) -> None:
    """Refuse arguments that are not even the right kind of object."""
    for name, tensor in zip(TENSORS, tensors, strict=True):
        if tensor is not None or name in ("q", "k", "v"):
            require_tensor(name, tensor)
    check_options(options)


def require_tensor(name: str, tensor: object) -> None:
    """Refuse anything but a dense tensor."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested; it must be a dense tensor")


def check_scale(scale: object) -> None:
    """Refuse a scale that is neither None nor a finite number."""
    if scale is None:
        return
    if not isinstance(scale, (float, Real)):
        raise TypeError(f"scale is a {type(scale).__name__}; it must be a float or None")
    if not math.isfinite(scale):
        raise ValueError(f"scale is {scale}; it must be finite")


def check_options(options: Options) -> None:
    """Refuse options of the wrong type or value. Dispatch checks those that name a route."""

    def require_type(option: str, kind: type | tuple[type, ...], allowed: str) -> None:
        if not isinstance(value := getattr(options, option), kind):
            found = type(value).__name__
            raise TypeError(f"{public_name(option)} is a {found}; it must be {allowed}")

    for option in _FLAGS:
        require_type(option, _INTEGRAL, "True or False")
    for option in ("cp_chunk_len", "max_seqlen"):
        require_type(option, (type(None), *_INTEGRAL), "an int or None")
    require_type("checkpoint_every_n_tokens", _INTEGRAL, "an int")
    check_scale(options.scale)
    require_type("use_cp", (str, *_INTEGRAL), "'auto', True or False")
    for option, choices in _CHOICES.items():
        if (value := getattr(options, option)) not in choices:
            raise ValueError(f"{option} is {value!r}; it must be one of {choices}")
    every = options.checkpoint_every_n_tokens
    if not 0 <= every <= MAX_TOKENS or every % CHUNK:
        raise ValueError(
            f"checkpoint_every_n_tokens is {every}; it must be 0 or a positive multiple of "
            f"{CHUNK} below {MAX_TOKENS}"
        )


def check_tensors(layouts: Layouts, options: Options) -> None:
    """Refuse tensors that do not fit each other or the options."""
    for name, layout in zip(TENSORS, layouts, strict=True):
        if layout is not None:
            check_tensor(name, name, layout, layouts.q)
    _check_companions(layouts, options)
    _check_shapes(layouts)


def no_backward(name: str) -> ValueError:
    """The error for an argument that autograd is tracking."""
    return ValueError(
        f"{name} requires grad, and this operation has no backward; call it under "
        "torch.no_grad() or torch.inference_mode(), or detach the tensor"
    )


def count_sequences(layouts: Layouts) -> int:
    """The number of sequences in a call."""
    return 1 if layouts.cu_seqlens is None else layouts.cu_seqlens.shape[0] - 1


def require_shape(name: str, layout: Layout | None, **sizes: int | None) -> None:
    """Each keyword names a dimension; None allows any size."""
    if layout is None:
        return
    if len(layout.shape) == len(sizes):
        for axis, size in enumerate(sizes.values()):
            if size is not None and size != layout.shape[axis]:
                break
        else:
            return
    wanted = ", ".join(dim if n is None else f"{dim}={n}" for dim, n in sizes.items())
    raise ValueError(f"{name} has shape {list(layout.shape)}; it must be [{wanted}]")


def check_tensor(name: str, role: str, layout: Layout, q: Layout) -> None:
    """Hold a tensor to the rules for the prefill argument `role`, but for its shape."""
    if layout.device != q.device:
        raise ValueError(f"{name} is on {layout.device}; it must be on q's device, {q.device}")
    if layout.dtype not in _DTYPES[role]:
        allowed = ", ".join(str(dtype).removeprefix("torch.") for dtype in _DTYPES[role])
        raise TypeError(f"{name} has dtype {layout.dtype}; it must be one of {allowed}")
    if role in TILED and layout.dtype != q.dtype:
        raise TypeError(f"{name} has dtype {layout.dtype}; it must have q's, {q.dtype}")
    if role in WRITTEN and layout.may_overlap_itself():
        raise ValueError(
            f"{name} has shape {list(layout.shape)} and strides {list(layout.stride)}; "
            "it is written, so its elements must not overlap"
        )
    if layout.needs_grad:
        raise no_backward(name)
    if layout.negated:
        raise ValueError(f"{name} is a lazily negated view; it must not be, so call resolve_neg()")


def _check_companions(layouts: Layouts, options: Options) -> None:
    """Some arguments mean something only together with others."""

    def require(cause: str, *needed: str) -> None:
        for name in needed:
            if getattr(layouts, name) is None:
                raise ValueError(f"{name} is None; {cause} needs it")

    def forbid(without: str, *unused: str) -> None:
        for name in unused:
            if getattr(layouts, name) is not None:
                raise ValueError(f"{name} was given; it must be None without {without}")

    if options.use_gate_in_kernel:
        require("use_gate_in_kernel=True", "g", "A_log", "dt_bias")
    else:
        forbid("use_gate_in_kernel=True", "A_log", "dt_bias")
    if options.beta_is_logit:
        require("beta_is_logit=True", "beta")
    checkpointing = ("state_checkpoints", "checkpoint_cu_starts")
    if options.checkpoint_every_n_tokens:
        require("checkpoint_every_n_tokens > 0", *checkpointing)
    else:
        placement = ("checkpoint_state_indices", "prefix_lens")
        forbid("checkpoint_every_n_tokens > 0", *checkpointing, *placement)
    if layouts.output_state_indices is not None:
        require("output_state_indices", "output_state")
    if layouts.state_indices is not None and options.output_final_state:
        require("state_indices with output_final_state=True", "output_state")


def _check_shapes(layouts: Layouts) -> None:
    def require(name: str, **sizes: int | None) -> None:
        if (layout := getattr(layouts, name)) is not None:
            require_shape(name, layout, **sizes)

    require("q", tokens=None, q_heads=None, K=None)
    tokens, q_heads, key_dim = layouts.q.shape
    require("k", tokens=tokens, k_heads=None, K=key_dim)
    require("v", tokens=tokens, v_heads=None, V=None)
    _, v_heads, value_dim = layouts.v.shape
    heads = max(q_heads, v_heads)
    require("output", tokens=tokens, heads=heads, V=value_dim)
    for name in ("g", "beta"):
        require(name, tokens=tokens, heads=heads)
    for name in ("A_log", "dt_bias"):
        require(name, heads=heads)

    require("cu_seqlens", offsets=None)
    sequences = count_sequences(layouts)
    if sequences < 0:
        raise ValueError("cu_seqlens is empty; it must hold one offset more than the sequences")
    for name in ("state_indices", "output_state_indices", "has_initial_state", "prefix_lens"):
        require(name, sequences=sequences)

    packed: dict[str, int | None] = {"sequences": sequences}
    pool: dict[str, int | None] = {"slots": None}
    read = packed if layouts.state_indices is None else pool
    written = read if layouts.output_state_indices is None else pool
    for name, rows in zip(STATES, (read, written, pool), strict=True):
        require(name, **rows, heads=heads, V=value_dim, K=key_dim)

    require("checkpoint_state_indices", entries=None)
    starts = layouts.checkpoint_cu_starts
    if layouts.checkpoint_state_indices is None or starts is None or starts.shape != (sequences,):
        require("checkpoint_cu_starts", offsets=sequences + 1)
