"""The prefill kernels under many schedules, on a batch whose jobs do not divide among the SMs."""

import pytest

import host_model
from flashinfer_like._core import runtime
from harness import oracle
from harness.gdn import MODEL_ROUTES, GdnTarget

pytestmark = pytest.mark.host_model


@pytest.mark.parametrize("route", MODEL_ROUTES)
def test_every_schedule_gives_the_same_bits(route, launcher=None):
    target = GdnTarget(route, seed=0)
    # Five equal jobs divide among neither four blocks nor two pairs, so states are handed over.
    problem = target.problem([380] * 5, heads=(1, 1))
    problem |= target.raw_gates(problem)
    arch = "sm_86" if target.old else "sm_90a"
    with host_model.installed(sm_count=4, arch=arch), runtime.steered(launcher):
        expected = target.verify(problem)
        for _ in range(6 if target.portable else 24):
            runtime.forget()  # or the workspace may still hold the last launch's right states
            oracle.assert_same_bits(target.results(problem), expected)
