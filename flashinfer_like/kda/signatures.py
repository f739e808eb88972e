"""The arguments of the prefill with per-channel gates, its backward pass and KDA's steps."""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core.signature import FLOATS, Dtypes, Option, Signature, Tensor, for_training
from flashinfer_like.delta import signatures as delta
from flashinfer_like.delta import step_signatures

_CONVERTED = Dtypes((), converted=FLOATS.native)
_ERASE = Tensor("erase_gate", "tokens heads key_dim", _CONVERTED, optional=True, rows=True)

RAW_GATES = (
    Tensor("a_log", "heads", FLOATS, optional=True, label="A_log"),
    Tensor("dt_bias", "heads key_dim", FLOATS, optional=True),
)
GATE_OPTIONS = (
    Option("use_gate_in_kernel", "bool"),
    Option("lower_bound", "float?"),
    Option("beta_is_logit", "bool"),
)


class Scalars(NamedTuple):
    scale: float
    raw_gates: bool
    lower_bound: float  # 0 is none
    beta_is_logit: bool
    l2norm: bool
    checkpoint_every: int  # 0 is off
    write_empty: bool  # An empty sequence writes its initial state or zeros.


class BackwardScalars(NamedTuple):
    scale: float
    raw_gates: bool
    lower_bound: float
    beta_is_logit: bool
    l2norm: bool


class StepScalars(NamedTuple):
    scale: float
    l2norm: bool
    writes_final: bool
    null_slot: int
    raw_gates: bool
    lower_bound: float
    beta_is_logit: bool


PREFILL = Signature(
    "kda_prefill.call",
    tensors=(
        *delta.ACTIVATIONS,
        Tensor("log_gate", "tokens heads key_dim", FLOATS, optional=True, rows=True, label="g"),
        # GDN-2 passes these two. KDA passes beta, which multiplies both.
        replace(_ERASE, label="beta"),
        replace(_ERASE, name="write_gate", shape="tokens heads value_dim", label="w"),
        delta.BETA,
        *RAW_GATES,
        delta.CU_SEQLENS,
        delta.STATE_INDICES,
        delta.OUTPUT_STATE_INDICES,
        delta.HAS_INITIAL_STATE,
        delta.INITIAL_STATE,
        replace(delta.OUTPUT_STATE, like="initial_state"),
        *delta.checkpoints(delta.STATE, delta.STATES),
    ),
    options=(
        *delta.OPTIONS,
        *delta.ROUTE_OPTIONS,
        *GATE_OPTIONS,
        Option("batch_invariant", "bool"),
    ),
    scalars=Scalars,
    hints=True,
    derived=delta.DERIVED,
)

TRAINING, _BACKWARD = for_training(
    PREFILL,
    "kda",
    inputs=(
        "q", "k", "v", "log_gate", "erase_gate", "write_gate", "beta", "a_log", "dt_bias",
        "initial_state",
    ),
    layout=("cu_seqlens", "has_initial_state"),
    results=("output", "output_state"),
)  # fmt: skip
BACKWARD = replace(_BACKWARD, scalars=BackwardScalars)

_GATES = (
    Tensor("a", "batch tokens heads key_dim", FLOATS, rows=True, label="g"),
    Tensor("b", "batch tokens heads", FLOATS, label="beta"),
    *RAW_GATES,
)
STEPS = step_signatures.module("kda_steps", _GATES, "ssm_state_indices", GATE_OPTIONS, StepScalars)
