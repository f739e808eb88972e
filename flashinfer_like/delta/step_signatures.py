"""The arguments of a step of several tokens. One module serves its dense and ragged forms."""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core.signature import FLOATS, INDICES, Option, Signature, Tensor
from flashinfer_like.delta import signatures as delta


class Scalars(NamedTuple):
    """Every family's begin with these."""

    scale: float
    l2norm: bool
    writes_final: bool
    null_slot: int


def _indices(name: str, label: str, shape: str = "sequences") -> Tensor:
    return Tensor(name, shape, INDICES, optional=True, label=label)


def module(
    name: str,
    gates: tuple[Tensor, ...],
    reads: str,
    options: tuple[Option, ...] = (),
    scalars: type = Scalars,
) -> Signature:
    """`gates` are a, b, a_log and dt_bias. `reads` is the caller's name for the slots to read."""
    return Signature(
        name,
        tensors=(
            Tensor("q", "batch tokens key_heads key_dim", FLOATS, rows=True),
            Tensor("k", "batch tokens key_heads key_dim", rows=True),
            Tensor("v", "batch tokens heads value_dim", rows=True),
            Tensor(
                "output", "batch tokens heads value_dim", FLOATS, "out",
                optional=True, rows=True, allocate="return_output", like="q",
            ),
            *gates,
            _indices("starts", "cu_seqlens", "offsets"),
            Tensor(
                "state", f"slots {delta.STATE}", delta.STATES, "inout",
                slots=("read_slots", "step_slots"), packed=True, label="initial_state",
            ),
            _indices("read_slots", reads),
            _indices("write_slots", "output_state_indices"),
            _indices("step_slots", "ssm_state_indices", "sequences slot_steps"),
            _indices("seeds", "rounding_seed"),
            *delta.drafts(delta.STATE, delta.STATES),
        ),
        options=(
            Option("scale", "float?"),
            Option("use_qk_l2norm", "bool"),
            Option("disable_state_update", "bool"),
            delta.NULL_BLOCK_ID,
            Option("return_output", "bool"),
            *options,
        ),
        scalars=scalars,
        workspace=None,
    )  # fmt: skip


def dense(ragged: Signature, overload: str, state: str = "initial_state") -> Signature:
    """Each sequence has a row of the batch."""
    changed = {
        "starts": lambda x: replace(x, shape="none", access="unused"),
        "state": lambda x: replace(x, label=state),
    }
    tensors = (replace(x, shape=x.shape.replace("batch", "sequences")) for x in ragged.tensors)
    return replace(
        ragged,
        name=f"{ragged.name}.{overload}",
        tensors=tuple(changed.get(x.name, replace)(x) for x in tensors),
    )
