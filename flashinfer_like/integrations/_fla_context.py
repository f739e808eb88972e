"""FLA's `cp_context`, which describes only the sequences that touch one rank."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.distributed import _delta
from flashinfer_like.distributed._calls import arguments_of
from flashinfer_like.distributed._ranks import ranks_of

_FIELDS = ("group", "cu_seqlens", "pre_num_ranks", "post_num_ranks")
_RULES = {
    rule.plain: (rule, arguments_of(rule.plain)) for rule in (_delta.GDN, _delta.KDA, _delta.GDN2)
}


def local_offsets(context: Any) -> Tensor:
    """Refuses what is not a context in FLA's contiguous layout."""
    if not all(hasattr(context, name) for name in _FIELDS):
        raise TypeError(
            f"cp_context has the type {type(context).__name__}; it must be FLA's FLACPContext"
        )
    if (layout := getattr(context, "layout", "contiguous")) != "contiguous":
        raise ValueError(f"cp_context has the layout {layout!r}; only 'contiguous' is supported")
    for name in _FIELDS[1:]:
        if getattr(context, name) is None:
            raise ValueError(f"cp_context.{name} is None; make it with FLA's build_cp_context")
    offsets: Tensor = context.cu_seqlens
    return offsets


def run(
    prefill: Callable[..., Any], rows: Sequence[Tensor], more: dict[str, Any], context: Any
) -> Tensor:
    """The rank's slice of the output."""
    rule, bind = _RULES[prefill]
    tokens, offsets = rows[0].shape[0], context.cu_seqlens.long()
    before, after = (_ranks_beyond(context, side) * tokens for side in ("pre", "post"))
    # Only the ranks that a sequence reaches matter here, and not where it starts or ends in them.
    outward = torch.where(offsets == tokens, after, 0) - torch.where(offsets == 0, before, 0)
    offsets = offsets + outward + ranks_of(context.group).own * tokens
    given = bind(*rows, cu_seqlens=offsets, **more)
    output = _delta.run(rule, given, context.group, own_offsets=True)
    assert isinstance(output, Tensor)
    return output


def _ranks_beyond(context: Any, side: str) -> Any:
    """A graph's replay reads the count on the device, where the context has one."""
    on_device = getattr(context, f"{side}_num_ranks_dev", None)
    return getattr(context, f"{side}_num_ranks") if on_device is None else on_device.long()
