"""A GDN step of several tokens, in its three forms."""

from dataclasses import replace

from flashinfer_like.delta import steps
from flashinfer_like.delta.step_signatures import dense
from flashinfer_like.gdn.signatures import STEPS

RAGGED_STEPS, POOL_STEPS, STATE_STEPS = (
    steps.operation(signature, steps.check)
    for signature in (
        replace(STEPS, name="gdn_steps.ragged"),
        dense(STEPS, "pool"),
        dense(STEPS, "call", "state"),
    )
)
