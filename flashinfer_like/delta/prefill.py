"""The rules and the shape of every delta rule's prefill."""

import warnings

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.host_offsets import Summary
from flashinfer_like.dispatch import PrefillShape

Result = Tensor | tuple[Tensor, Tensor]


def warn(message: str, stacklevel: int = 3) -> None:
    """Warn the caller of a public function. A compiled graph cannot."""
    if not is_dynamo_compiling():
        warnings.warn(message, stacklevel=stacklevel)


def check_final_state(call: Call) -> bool:
    """Returns whether the call allocates it. Then an empty sequence must write its row too."""
    if call.options["output_final_state"] and "state_indices" in call.layouts:
        call.require("state_indices with output_final_state=True", "output_state")
    return bool(call.options["output_final_state"]) and "output_state" not in call.layouts


def scale(call: Call) -> float:
    """None and 0 mean the default. The planner refuses a head size of 0."""
    return float(call.options["scale"] or max(call.sizes["key_dim"], 1) ** -0.5)


def longest(call: Call, sizes: Sizes, hint: int | None, offsets: Summary | None) -> int | None:
    """The longest length that the hints give, if any. Host offsets must fit the call."""
    if offsets is None:
        return hint
    if "cu_seqlens" not in call.layouts:
        raise ValueError("cu_seqlens is None; cu_seqlens_cpu is only its host copy, and needs it")
    if offsets.sequences != sizes["sequences"]:
        raise ValueError(
            f"cu_seqlens_cpu has {offsets.sequences + 1} offsets; "
            f"it must have as many as cu_seqlens, {sizes['offsets']}"
        )
    if offsets.end > (tokens := sizes["tokens"]):
        raise ValueError(f"cu_seqlens_cpu ends at {offsets.end}; q has only {tokens} tokens")
    return offsets.longest if hint is None else hint


def shape(call: Call, sizes: Sizes, longest: int, state_bytes: int) -> PrefillShape:
    """What `dispatch` plans from."""
    tokens = sizes["tokens"]
    return PrefillShape(
        tokens, sizes["sequences"], min(max(longest, 1), tokens),
        sizes["q_heads"], sizes["k_heads"], sizes["v_heads"], sizes["key_dim"], sizes["value_dim"],
        call.dtype, state_bytes,
    )  # fmt: skip
