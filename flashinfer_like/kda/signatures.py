"""The arguments of the prefill with per-channel gates."""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core.signature import FLOATS, WORKSPACE, Dtypes, Signature, Tensor
from flashinfer_like.delta import signatures as delta

_CONVERTED = Dtypes((), converted=FLOATS.native)


class Scalars(NamedTuple):
    scale: float
    l2norm: bool
    write_empty: bool  # An empty sequence writes its initial state or zeros.


PREFILL = Signature(
    "kda_prefill.call",
    tensors=(
        *delta.ACTIVATIONS,
        Tensor("log_gate", "tokens heads key_dim", FLOATS, optional=True, rows=True, label="g"),
        # GDN-2 passes these two. KDA passes beta, which multiplies both.
        Tensor(
            "erase_gate", "tokens heads key_dim", _CONVERTED, optional=True, rows=True, label="beta"
        ),
        Tensor(
            "write_gate", "tokens heads value_dim", _CONVERTED, optional=True, rows=True, label="w"
        ),
        delta.BETA,
        delta.CU_SEQLENS,
        delta.STATE_INDICES,
        delta.INITIAL_STATE,
        replace(delta.OUTPUT_STATE, like="initial_state"),
    ),
    options=delta.OPTIONS,
    scalars=Scalars,
    workspace=WORKSPACE,
    hints=True,
    derived=delta.DERIVED,
)
