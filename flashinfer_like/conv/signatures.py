"""The arguments of the causal convolution and its backward pass."""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core import signature
from flashinfer_like._core.signature import FLOATS, Option, Signature, Tensor
from flashinfer_like.delta import signatures as delta

_WINDOW = "channels window"


class Scalars(NamedTuple):
    silu: bool
    speculates: bool
    checkpoint_every: int  # 0 is off
    write_empty: bool  # An empty sequence writes its initial state or zeros.
    null_slot: int


class BackwardScalars(NamedTuple):
    silu: bool


# With counts of accepted tokens, a state is longer than the window.
LONG = Signature(
    "causal_conv1d.long",
    tensors=(
        Tensor("x", "tokens channels", FLOATS, rows=True, short_steps=True),
        Tensor("weight", "channels width", FLOATS),
        Tensor("bias", "channels", FLOATS, optional=True),
        Tensor(
            "output", "tokens channels", access="out", rows=True, short_steps=True, allocate=True
        ),
        delta.CU_SEQLENS,
        delta.STATE_INDICES,
        delta.OUTPUT_STATE_INDICES,
        delta.HAS_INITIAL_STATE,
        replace(delta.INITIAL_STATE, shape="initial_slots channels state_length", dtypes=FLOATS),
        replace(
            delta.OUTPUT_STATE, shape="output_slots channels state_length", dtypes=FLOATS, like="x"
        ),
        *delta.checkpoints(_WINDOW, FLOATS),
        *delta.drafts(_WINDOW, FLOATS),
    ),
    options=(
        Option("activation", "str", ("silu", "none")),
        Option("output_final_state", "bool"),
        Option("checkpoint_every_n_tokens", "SymInt"),
        delta.NULL_BLOCK_ID,
    ),
    scalars=Scalars,
    workspace=None,
    derived={"window": lambda sizes: sizes["width"] - 1},
)
FORWARD = replace(
    LONG,
    name="causal_conv1d.call",
    tensors=tuple(
        replace(x, shape=x.shape.replace("state_length", "window")) for x in LONG.tensors
    ),
)
TRAINING, _BACKWARD = signature.for_training(
    FORWARD,
    "causal_conv1d",
    inputs=("x", "weight", "bias", "initial_state"),
    layout=("cu_seqlens", "has_initial_state"),
    results=("output", "output_state"),
)
BACKWARD = replace(_BACKWARD, scalars=BackwardScalars, workspace=signature.FLOAT_WORKSPACE)
