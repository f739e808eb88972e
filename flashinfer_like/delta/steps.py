"""The rules and plan of a step of several tokens."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.debug_checks import read_offsets
from flashinfer_like._core.op import Op
from flashinfer_like._core.signature import Signature
from flashinfer_like.delta import drafts
from flashinfer_like.delta import step_signatures as signatures
from flashinfer_like.delta.debug_checks import Slots, Tensors, without_null
from flashinfer_like.delta.prefill import scale
from flashinfer_like.dispatch.decode import DecodePlan, DecodeShape, plan_steps


def shape(call: Call, sizes: Sizes) -> DecodeShape:
    """What the planners need to know of a step, of one token or of several."""
    heads, dims = (sizes["key_heads"], sizes["heads"]), (sizes["key_dim"], sizes["value_dim"])
    return DecodeShape(sizes["sequences"], *heads, *dims, call.dtype)


def check(call: Call) -> signatures.Scalars:
    """The rules of every family."""
    layouts, frozen = call.layouts, call.options["disable_state_update"]
    drafts.check(call)
    drafts.exclude(call, "step_slots", "buffer")
    drafts.exclude(call, "read_slots", "accepted")
    if "step_slots" not in layouts:
        call.forbid("ssm_state_indices", "accepted")
    elif frozen:
        raise ValueError("disable_state_update is True; with ssm_state_indices it must be False")
    own, pool = layouts["q"].dtype, layouts["state"].dtype
    if "output" in layouts and (dtype := layouts["output"].dtype) not in (own, torch.float32):
        raise TypeError(f"output has dtype {dtype}; it must have q's, {own}, or float32")
    if "buffer" in layouts and (dtype := layouts["buffer"].dtype) != pool:
        raise TypeError(
            f"intermediate_states_buffer has dtype {dtype}; it must have the states', {pool}"
        )
    if "seeds" in layouts and pool.itemsize != 2:
        raise ValueError(f"rounding_seed was given; it is for bf16 and fp16 states, not {pool}")
    writes_final = not frozen and ("step_slots" not in layouts or "write_slots" in layouts)
    options = call.options["use_qk_l2norm"], writes_final, call.options["null_block_id"]
    return signatures.Scalars(scale(call), *options)


def _plan(call: Call, sizes: Sizes, *hints: object) -> DecodePlan:
    if sizes.get("batch", 1) != 1:
        raise ValueError(f"q has a batch of {sizes['batch']}; with cu_seqlens it must be 1")
    drafts.check_sizes(call, sizes, 0 if "batch" in sizes else sizes["tokens"])
    keeps_states = "buffer" in call.layouts or "step_slots" in call.layouts
    module = call.signature.name.partition(".")[0]
    wide = call.layouts["state"].dtype == torch.float32
    tokens = sizes["tokens"] * (1 if "batch" in sizes else sizes["sequences"])
    return plan_steps(module, shape(call, sizes), call.device, keeps_states, wide, tokens)


def _check_contents(call: Call, tensors: Tensors, _: object) -> None:
    labels = {x.name: x.label for x in call.signature.tensors}
    batch, tokens = tensors["q"].shape[:2]
    offsets = [n * tokens for n in range(batch + 1)]
    if tensors["starts"] is not None:
        offsets = read_offsets("cu_seqlens", tensors["starts"], tokens)
    names = ("read_slots", "write_slots", "step_slots")
    tensors = without_null(tensors, names, call.options["null_block_id"])
    lists = {name: tensors[name].tolist() for name in names if tensors[name] is not None}
    read_slot = partial(_read_slot, lists, labels["read_slots"])
    slots, lengths = Slots({"initial_state": tensors["state"]}), []
    for n, (start, end) in enumerate(pairwise(offsets)):
        slot, source = read_slot(tensors["accepted"], n) if end > start else (-1, "")
        slots.read(n, slot, source)
        lengths.append(0 if slot == -1 else end - start)

    taken = drafts.check_contents(call, tensors, lengths)
    for n, (start, length) in enumerate(zip(offsets, lengths, strict=False)):
        for name in ("a", "b"):
            for t, *where in (
                tensors[name].flatten(0, 1)[start:][:length].isnan().nonzero().tolist()
            ):
                at = [*divmod(start + t, tokens), *where]
                raise ValueError(f"{labels[name]}{at} is nan; it must be a number")
        for t in taken[n] if "step_slots" in lists else ():
            slots.write(
                n, "initial_state", lists["step_slots"][n][t], f"ssm_state_indices[{n}, {t}]"
            )
        if length and "write_slots" in lists and not call.options["disable_state_update"]:
            slot = lists["write_slots"][n]
            if "step_slots" not in lists or slot not in lists["step_slots"][n]:
                slots.write(n, "initial_state", slot, f"output_state_indices[{n}]")
        elif length and not ("step_slots" in lists or call.options["disable_state_update"]):
            slots.write(n, "initial_state", *read_slot(None, n))


def _read_slot(lists: Tensors, label: str, accepted: Any, n: int) -> tuple[int, str]:
    """The slot, and where it is named."""
    if "read_slots" in lists or "step_slots" not in lists:
        return lists["read_slots"][n] if "read_slots" in lists else n, f"{label}[{n}]"
    row = lists["step_slots"][n]
    if all(slot == -1 for slot in row):
        return -1, ""
    count = 1 if accepted is None else int(accepted[n])
    column = drafts.within(f"num_accepted_tokens[{n}]", count, 1, len(row)) - 1
    return row[column], f"ssm_state_indices[{n}, {column}]"


def operation(signature: Signature, own_check: Callable[[Call], tuple[Any, ...]]) -> Op:
    """One form of a family's step."""
    return Op(signature, check=own_check, plan=_plan, check_contents=_check_contents)
