"""The causal convolution and the gated norm."""

from typing import Any

import torch
from torch import Tensor

from flashinfer_like import causal_conv1d, gated_rms_norm
from flashinfer_like.cli.selftest import problems
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import FP32_ERROR, Draw, Problem, indices
from flashinfer_like.conv import reference as conv_reference
from flashinfer_like.norm import reference as norm_reference

_LENGTHS = (70, 1, 0, 2, 3, 17)  # Some are shorter than the filter.
_CHANNELS = 520  # They end just inside a second block.
_WHOLE = Bound(FP32_ERROR, whole=True)


def conv(draw: Draw, width: int, activation: str | None = "silu") -> Problem:
    """States in sequence order."""
    offsets = problems.offsets_of(_LENGTHS)
    given = {
        "x": problems.padded(draw.normal(offsets[-1], _CHANNELS)),
        "weight": draw.normal(_CHANNELS, width),
        "bias": draw.normal(_CHANNELS, dtype=torch.float32),
        "initial_state": draw.normal(len(_LENGTHS), _CHANNELS, width - 1),
        "cu_seqlens": indices(offsets),
        "activation": activation,
    }
    rows = Bound(FP32_ERROR, offsets, least_rows=1)  # One token's taps may cancel.
    results = {"output": rows, "final state": Bound(0)}
    gradients = {"x": rows} | dict.fromkeys(("weight", "bias", "initial_state"), _WHOLE)
    return Problem(_convolve, _convolve_exactly, given, results, gradients)


def pooled_conv(draw: Draw) -> Problem:
    """The states are updated in place, in a pool whose channels are its last axis in memory."""
    problem = conv(draw, 4)
    pool = {
        "initial_state": draw.normal(8, 3, _CHANNELS).mT,
        "slots": indices([6, 0, 3, -1, 5, 2]),
    }

    def ours(slots: Tensor, **given: Any) -> Any:
        return _convolve(**given, state_indices=slots, output_state=given["initial_state"])

    def exact(slots: Tensor, initial_state: Tensor, **given: Any) -> list[Tensor]:
        initial = problems.read_slots(initial_state, slots)
        output, states = _convolve_exactly(**given, initial_state=initial)
        written = given["cu_seqlens"].diff() > 0
        return [output, problems.write_slots(initial_state, slots, states, written)]

    return Problem(ours, exact, problem.arguments | pool, problem.results, {})


def _convolve(**given: Any) -> Any:
    return causal_conv1d(**given, output_final_state=True)


def _convolve_exactly(cu_seqlens: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    return conv_reference.causal_conv1d(**given, offsets=cu_seqlens.tolist())


def norm(draw: Draw, size: int, activation: str = "silu") -> Problem:
    shape = 37, 3, size
    given = {
        "x": draw.normal(*shape),
        "gate": 3 * draw.normal(*shape),
        "weight": draw.normal(size),
        "activation": activation,
    }
    rows = Bound(FP32_ERROR)
    gradients = {"x": rows, "gate": rows, "weight": _WHOLE}
    exact = norm_reference.gated_rms_norm
    return Problem(gated_rms_norm, exact, given, {"output": rows}, gradients)
