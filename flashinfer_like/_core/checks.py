"""What a signature says about options, dtypes, devices and shapes, applied to one call."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import torch

from flashinfer_like._core import boundary
from flashinfer_like._core.signature import Option, Signature, Tensor

DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
MAX_SEQLEN = Option("max_seqlen", "SymInt?")
_LABELS = {"key_dim": "K", "value_dim": "V", "head_dim": "D"}
_KINDS: dict[str, tuple[Any, Any, str]] = {
    "bool": (bool, (int, Integral), "True or False"),
    "SymInt": (int, (int, Integral), "an int"),
    "float": (float, (float, Real), "a float"),
}


def check_option(option: Option, value: Any) -> Any:
    """Return the value as one of Python's own types, or as the symbol that it is."""
    name, kind, words = option
    if kind == "str" or (words and isinstance(value, str)):
        if not isinstance(value, str) or value not in words:
            allowed = f"one of {words}" if kind == "str" else f"{words[0]!r}, True or False"
            raise ValueError(f"{name} is {value!r}; it must be {allowed}")
        return value
    nullable = kind.endswith("?") and not words
    if (value is None and nullable) or isinstance(value, torch.SymInt | torch.SymFloat):
        return value
    convert, types, allowed = _KINDS[kind.rstrip("?")]
    if convert is float and isinstance(value, torch.Tensor) and boundary.is_plain(name, value):
        # Reading one on a GPU would synchronise, and its gradient would be lost.
        readable = value.is_cpu and value.ndim == 0 and not value.requires_grad
        value = value.item() if readable else value
    if not isinstance(value, types):
        allowed = "".join(f"{word!r}, " for word in words) + allowed + " or None" * nullable
        raise TypeError(f"{name} is a {type(value).__name__}; it must be {allowed}")
    if convert is float and not math.isfinite(value):
        raise ValueError(f"{name} is {value}; it must be finite")
    return convert(value)


def native_dtype(tensor: Tensor, first: torch.dtype, position: int) -> torch.dtype:
    """One of the dtypes that the kernels take for a tensor."""
    return getattr(torch, tensor.dtypes.native[position]) if tensor.dtypes.native else first


def check_formats(signature: Signature, tensors: Sequence[Any]) -> None:
    """Refuse a wrong device or dtype, or a lazy negation."""
    first, leader = tensors[0], signature.tensors[0].label
    for declared, tensor in zip(signature.tensors, tensors, strict=True):
        if tensor is None:
            continue
        name, (native, converted) = declared.label, declared.dtypes
        if first.is_meta and not tensor.is_meta:
            raise ValueError(f"some of the tensors are on meta, as {leader} is, but {name} is not")
        if tensor.device != first.device:
            raise ValueError(
                f"{name} is on {tensor.device}; it must be on {leader}'s device, {first.device}"
            )
        listed = str(tensor.dtype).removeprefix("torch.") in native + converted
        if not listed and (native or tensor.dtype != first.dtype):
            names = ", ".join(native + converted)
            allowed = f"be one of {names}" if names else f"have {leader}'s, {first.dtype}"
            raise TypeError(f"{name} has dtype {tensor.dtype}; it must {allowed}")
        if tensor.is_neg():
            raise ValueError(f"{name} is a lazily negated view; call resolve_neg() on it")


def measure(
    signature: Signature, shapes: Mapping[str, Sequence[int]], compare: bool = True
) -> dict[str, int]:
    """The size of each dimension. Without `compare` only ranks are checked, as suits symbols."""
    ragged = [tensor.name in shapes for tensor in signature.tensors if tensor.shape == "offsets"]
    sizes = {"sequences": 1} if ragged and not any(ragged) else {}
    for tensor in signature.tensors:
        names = tensor.dimensions(shapes)
        sizes |= {
            name: derive(sizes) for name, derive in signature.derived.items() if name in names
        }
        if (shape := shapes.get(tensor.name)) is None:
            continue
        wanted = [sizes.get(name) for name in names]
        if len(shape) != len(names) or (
            compare and any(n not in (None, size) for n, size in zip(wanted, shape, strict=True))
        ):
            labels = (_LABELS.get(name, name) for name in names)
            parts = (x if n is None else f"{x}={n}" for x, n in zip(labels, wanted, strict=True))
            raise ValueError(
                f"{tensor.label} has shape {list(shape)}; it must be [{', '.join(parts)}]"
            )
        sizes = dict(zip(names, shape, strict=True)) | sizes
        if tensor.shape == "offsets":
            sizes["sequences"] = sizes["offsets"] - 1
            if compare and sizes["sequences"] < 0:
                raise ValueError(
                    f"{tensor.label} is empty; it must hold one offset more than the sequences"
                )
    return sizes


def results(
    signature: Signature, given: Mapping[str, Any], options: Mapping[str, Any]
) -> list[tuple[int, list[str], torch.dtype]]:
    """The position, dimensions and dtype of each tensor that a call allocates."""
    first, found = given[signature.tensors[0].name].dtype, []
    for index, tensor in enumerate(signature.tensors):
        if tensor.is_allocated(given, options):
            like = given.get(tensor.like)
            dtype = native_dtype(tensor, first, 0) if like is None else like.dtype
            found.append((index, tensor.dimensions(()), dtype))
    return found
