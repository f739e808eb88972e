"""The arguments of GDN prefill, its backward pass, decode and speculation."""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core.signature import FLOATS, INDICES, Option, Signature, Tensor, for_training
from flashinfer_like.delta import signatures as delta
from flashinfer_like.delta import step_signatures

BACKENDS = ("auto", "flashinfer", "cake_gdn", "portable")


class PrefillScalars(NamedTuple):
    scale: float
    gate_mode: int  # 0 linear, 1 log, 2 raw
    beta_is_logit: bool
    l2norm: bool
    checkpoint_every: int  # 0 is off
    write_empty: bool  # An empty sequence writes its initial state or zeros.


class BackwardScalars(NamedTuple):
    scale: float
    gate_mode: int
    beta_is_logit: bool
    l2norm: bool


class DecodeScalars(NamedTuple):
    scale: float
    l2norm: bool


PREFILL = Signature(
    "gdn_prefill.call",
    tensors=(
        *delta.ACTIVATIONS,
        Tensor("g", "tokens heads", FLOATS, optional=True, short_steps=True),
        delta.BETA,
        Tensor("a_log", "heads", FLOATS, optional=True, label="A_log"),
        Tensor("dt_bias", "heads", FLOATS, optional=True),
        delta.CU_SEQLENS,
        delta.STATE_INDICES,
        delta.OUTPUT_STATE_INDICES,
        delta.HAS_INITIAL_STATE,
        delta.INITIAL_STATE,
        delta.OUTPUT_STATE,
        *delta.checkpoints(delta.STATE, delta.STATES),
    ),
    options=(
        *delta.OPTIONS,
        *delta.ROUTE_OPTIONS,
        Option("backend", "str", BACKENDS),
        Option("gate_domain", "str", ("linear", "log")),
        Option("use_gate_in_kernel", "bool"),
        Option("beta_is_logit", "bool"),
        Option("batch_invariant", "bool"),
    ),
    scalars=PrefillScalars,
    hints=True,
    derived=delta.DERIVED,
)  # fmt: skip

TRAINING, _BACKWARD = for_training(
    PREFILL,
    "gdn",
    inputs=("q", "k", "v", "g", "beta", "a_log", "dt_bias", "initial_state"),
    layout=("cu_seqlens", "has_initial_state"),
    results=("output", "output_state"),
)
BACKWARD = replace(_BACKWARD, scalars=BackwardScalars)

_STATE = Tensor(
    "state", f"slots {delta.STATE}", delta.STATES, "inout", slots=("read_slots",), packed=True
)
_SLOTS = Tensor("read_slots", "sequences", INDICES, optional=True, short_steps=True)
DECODE = Signature(
    "gdn_decode.call",
    tensors=(
        Tensor("q", "sequences tokens key_heads key_dim", FLOATS, rows=True, short_steps=True),
        Tensor("k", "sequences tokens key_heads key_dim", rows=True, short_steps=True),
        Tensor("v", "sequences tokens heads value_dim", rows=True, short_steps=True),
        Tensor(
            "output", "sequences tokens heads value_dim", access="out",
            rows=True, short_steps=True, allocate=True,
        ),
        Tensor("a", "sequences tokens heads", FLOATS, short_steps=True),
        Tensor("b", "sequences tokens heads", FLOATS, short_steps=True),
        Tensor("a_log", "heads", FLOATS, short_steps=True, label="A_log"),
        Tensor("dt_bias", "heads", FLOATS, short_steps=True),
        _STATE,
        replace(_SLOTS, label="initial_state_indices"),
        replace(_SLOTS, name="write_slots", label="output_state_indices"),
    ),
    options=(Option("scale", "float?"), Option("use_qk_l2norm", "bool")),
    scalars=DecodeScalars,
    workspace=None,
)  # fmt: skip
# The same, for a caller who knows the state as a pool.
POOL_DECODE = replace(
    DECODE,
    name="gdn_decode.pool",
    tensors=tuple(replace(x, label="initial_state") if x is _STATE else x for x in DECODE.tensors),
)

_GATES = (
    Tensor("a", "batch tokens heads", FLOATS),
    Tensor("b", "batch tokens heads", FLOATS),
    Tensor("a_log", "heads", FLOATS, label="A_log"),
    Tensor("dt_bias", "heads", FLOATS),
)
STEPS = step_signatures.module("gdn_steps", _GATES, "initial_state_indices")
