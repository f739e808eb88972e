"""The rules and the shape of every delta rule's prefill."""

import warnings

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.host_offsets import Summary
from flashinfer_like.dispatch import PrefillShape
from flashinfer_like.dispatch.limits import MAX_TOKENS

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


def check_writes(call: Call, unit: int) -> int:
    """The rules on write slots and checkpoints. Returns the latter's spacing, or 0."""
    every = int(call.options["checkpoint_every_n_tokens"])
    if not 0 <= every <= MAX_TOKENS or every % unit:
        raise ValueError(
            f"checkpoint_every_n_tokens is {every}; it must be 0 or a positive multiple of "
            f"{unit} below {MAX_TOKENS}"
        )
    checkpointing = ("checkpoint_every_n_tokens > 0", "checkpoints", "checkpoint_cu_starts")
    if every:
        call.require(*checkpointing)
    else:
        call.forbid(*checkpointing, "checkpoint_state_indices", "prefix_lens")
    if "output_state_indices" in call.layouts:
        call.require("output_state_indices", "output_state")
    return every


def check_checkpoint_starts(sizes: Sizes) -> None:
    """A table of slots makes the last start needless."""
    sequences = sizes["sequences"]
    starts = sizes.get("checkpoint_starts", sequences + 1)
    if starts != sequences + 1 and (starts != sequences or "checkpoint_entries" not in sizes):
        raise ValueError(
            f"checkpoint_cu_starts has shape [{starts}]; it must be [offsets={sequences + 1}]"
        )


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
