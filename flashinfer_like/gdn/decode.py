"""GDN decode's own rules and plan."""

from typing import Any

from flashinfer_like._core import operators
from flashinfer_like._core.call import Call, Sizes, Values
from flashinfer_like._core.op import Op
from flashinfer_like.delta.debug_checks import Slots, Tensors
from flashinfer_like.delta.prefill import scale
from flashinfer_like.delta.steps import shape
from flashinfer_like.dispatch import DecodePlan, plan_decode
from flashinfer_like.gdn import signatures

OUTPUT = 3


def _one_token(tensors: Values, options: Values) -> None:
    if (q := tensors[0]).ndim == 4 and q.shape[1] != 1:
        raise ValueError(
            f"q has {q.shape[1]} tokens for each sequence; this operator takes exactly 1, "
            "and gated_delta_rule_mtp any number"
        )


def _check(call: Call) -> signatures.DecodeScalars:
    return signatures.DecodeScalars(scale(call), call.options["use_qk_l2norm"])


def _plan(call: Call, sizes: Sizes, *hints: object) -> DecodePlan:
    return plan_decode(shape(call, sizes), call.device)


def _check_contents(call: Call, tensors: Tensors, _: object) -> None:
    pooled, writes = tensors["read_slots"] is not None, tensors["write_slots"]
    reads = tensors["read_slots"].tolist() if pooled else range(len(tensors["q"]))
    for name in ("a", "b"):
        for sequence, _, head in tensors[name].isnan().nonzero().tolist():
            if reads[sequence] != -1:
                raise ValueError(f"{name}[{sequence}, 0, {head}] is nan; it must be a number")
    slots = Slots({"initial_state": tensors["state"]})
    for sequence, slot in enumerate(reads):
        slots.read(sequence, slot, f"initial_state_indices[{sequence}]")
    name = "initial_state_indices" if writes is None else "output_state_indices"
    for sequence, slot in enumerate(reads if writes is None else writes.tolist()):
        if reads[sequence] != -1:
            slots.write(sequence, "initial_state", slot, f"{name}[{sequence}]")


DECODE, POOL_DECODE = (
    Op(signature, check=_check, plan=_plan, check_contents=_check_contents, adapt=_one_token)
    for signature in (signatures.DECODE, signatures.POOL_DECODE)
)


def _released(*arguments: Any) -> None:
    (DECODE if arguments[-4] is None else POOL_DECODE).operator.overload(*arguments)


operators.define_released(
    "gdn_decode",
    "(Tensor q, Tensor k, Tensor v, Tensor(o!) output, Tensor a, Tensor b, Tensor A_log, "
    "Tensor dt_bias, Tensor(s!) state, Tensor? initial_state_indices, "
    "Tensor? output_state_indices, float? scale, bool use_qk_l2norm) -> ()",
    _released,
)
