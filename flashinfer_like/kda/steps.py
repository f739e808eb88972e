"""A KDA step of one token or several, in its two forms."""

from dataclasses import replace

from flashinfer_like._core.call import Call
from flashinfer_like.delta import steps
from flashinfer_like.delta.step_signatures import dense
from flashinfer_like.kda.gates import check_gates
from flashinfer_like.kda.signatures import STEPS, StepScalars

OUTPUT = 3


def _check(call: Call) -> StepScalars:
    return StepScalars(*steps.check(call), *check_gates(call))


RAGGED_STEPS = steps.operation(replace(STEPS, name="kda_steps.ragged"), _check)
DENSE_STEPS = steps.operation(dense(STEPS, "call"), _check)
