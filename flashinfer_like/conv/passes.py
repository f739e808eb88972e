"""The own rules and plans of the causal convolution."""

from functools import partial
from itertools import pairwise

from flashinfer_like._core.autograd import Differentiable, resolve_negation
from flashinfer_like._core.call import Call, Sizes
from flashinfer_like._core.debug_checks import read_offsets
from flashinfer_like._core.op import Op
from flashinfer_like.conv import signatures
from flashinfer_like.delta import drafts, prefill
from flashinfer_like.delta.debug_checks import Tensors, check_states, without_null
from flashinfer_like.dispatch.layer import LayerPlan, plan_conv

OUTPUT, OUTPUT_STATE = 3, 9
_DRAFTS = ("accepted", "buffer", "parents", "counts", "path")


def _check(call: Call) -> signatures.Scalars:
    if not 2 <= (width := call.sizes["width"]) <= 4:
        raise ValueError(f"weight has {width} taps; 2 to 4 are supported")
    drafts.check(call)
    drafts.exclude(call, "accepted", "parents", "counts", "path")
    for name in _DRAFTS:
        drafts.exclude(call, name, "checkpoints")
    if call.options["null_block_id"] != -1:
        tables = ["checkpoint_state_indices"] * ("checkpoints" in call.layouts)
        call.require("null_block_id", "state_indices", *tables)
    if "accepted" in call.layouts:
        written = ["output_state"] * call.options["output_final_state"]
        call.require("num_accepted_tokens", "initial_state", *written)
        if (length := call.sizes["state_length"]) < width - 1:
            raise ValueError(f"initial_state has {length} entries; it needs at least {width - 1}")
    return signatures.Scalars(
        silu=call.options["activation"] == "silu",
        speculates=any(name in call.layouts for name in _DRAFTS),
        checkpoint_every=prefill.check_writes(call, 1),
        write_empty=prefill.check_final_state(call),
        null_slot=call.options["null_block_id"],
    )


def _plan(call: Call, sizes: Sizes, *hints: object) -> LayerPlan:
    prefill.check_checkpoint_starts(sizes)
    drafts.check_sizes(call, sizes, 0 if "cu_seqlens" in call.layouts else sizes["tokens"])
    counts = sizes["tokens"], sizes["sequences"], sizes["channels"]
    return plan_conv(*counts, call.dtype, "grad_output" in call.layouts, call.device)


def _check_contents(call: Call, tensors: Tensors, _: object) -> None:
    offsets = read_offsets("cu_seqlens", tensors["cu_seqlens"], len(tensors["x"]))
    slots = ("state_indices", "output_state_indices", "checkpoint_state_indices")
    tensors = without_null(tensors, slots, call.options["null_block_id"])
    check_states(tensors, offsets, call.options["checkpoint_every_n_tokens"])
    lengths = [end - start for start, end in pairwise(offsets)]
    if tensors["state_indices"] is not None and tensors["initial_state"] is not None:
        reads = tensors["state_indices"].tolist()
        lengths = [length * (slot != -1) for length, slot in zip(lengths, reads, strict=True)]
    drafts.check_contents(call, tensors, lengths)
    if tensors["accepted"] is None:
        return
    room = call.sizes["state_length"] - call.sizes["width"] + 2
    for n, (length, count) in enumerate(zip(lengths, tensors["accepted"].tolist(), strict=True)):
        if length > room:
            raise ValueError(f"initial_state has room for {room} tokens; sequence {n} has {length}")
        if length:
            drafts.within(f"num_accepted_tokens[{n}]", count, 1, room)


def _check_backward(call: Call) -> signatures.BackwardScalars:
    return signatures.BackwardScalars(call.options["activation"] == "silu")


_forward = partial(Op, check=_check, plan=_plan, check_contents=_check_contents)
TRAINING = Differentiable(
    _forward(signatures.TRAINING),
    Op(signatures.BACKWARD, check=_check_backward, plan=_plan, adapt=resolve_negation),
)
FORWARD = _forward(signatures.FORWARD, train=TRAINING.train)
LONG = _forward(signatures.LONG)
