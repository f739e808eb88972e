"""The arguments of the gated RMS norm and its backward pass. One module serves both."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from flashinfer_like._core.signature import FLOAT_WORKSPACE, FLOATS, Option, Signature, Tensor

_rows = partial(Tensor, shape="tokens heads size", rows=True, short_steps=True)


class Scalars(NamedTuple):
    eps: float
    silu: bool


MODULE = Signature(
    "gated_rms_norm",
    tensors=(
        _rows("x", dtypes=FLOATS),
        _rows("gate"),
        Tensor("weight", "size", FLOATS),
        _rows("output", access="out", optional=True),
        _rows("grad_output", optional=True),
        _rows("grad_x", access="result", optional=True),
        _rows("grad_gate", access="result", optional=True),
        Tensor("grad_weight", "size", FLOATS, "result", optional=True, like="weight"),
    ),
    options=(Option("eps", "float"), Option("activation", "str", ("silu", "sigmoid"))),
    scalars=Scalars,
    workspace=FLOAT_WORKSPACE,
)
_INPUTS, _OUTPUT, _GRADIENTS = MODULE.tensors[:3], MODULE.tensors[3], MODULE.tensors[4:]
_UNUSED = [replace(x, access="unused") for x in MODULE.tensors[3:]]
_MADE = replace(_OUTPUT, optional=False, allocate=True)

FORWARD = replace(MODULE, tensors=(*_INPUTS, _MADE, *_UNUSED[1:]))
TRAINING = replace(
    MODULE,
    name="gated_rms_norm_training",
    tensors=(*_INPUTS, replace(_MADE, access="result"), *_UNUSED[1:]),
)
BACKWARD = replace(
    MODULE,
    name="gated_rms_norm_backward",
    tensors=(
        *_INPUTS,
        _UNUSED[0],
        *(replace(x, optional=False, allocate=x.written) for x in _GRADIENTS),
    ),
)
