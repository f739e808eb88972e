"""Problems with per-channel gates. GDN's oracle checks what a call writes and leaves alone."""

import pytest
import torch

import flashinfer_like
from flashinfer_like.kda import reference
from harness.gdn import GdnTarget
from harness.targets import DirtyMemory

# The one CUDA kernel is portable, which lets its tests run on any card.
GPU = "cuda-portable"
RULES = pytest.mark.parametrize("rule", ["gdn2", "kda"])
PER_TOKEN = ("q", "k", "v", "g", "beta", "w")


def function_for(problem):
    """GDN-2's problems have the key "w", even if it is None."""
    return flashinfer_like.chunk_gated_delta_rule2 if "w" in problem else flashinfer_like.chunk_kda


def solve(problem):
    names = (*PER_TOKEN, "scale", "initial_state", "cu_seqlens", "use_qk_l2norm_in_kernel")
    given = {name: problem[name] for name in names if problem.get(name) is not None}
    if "beta" in given and given["beta"].ndim == 2:
        given["beta"] = given["w"] = given["beta"][..., None]
    return reference.gated_delta_rule2(**given)


class KdaTarget(GdnTarget):
    NAMES = ("cpu", "model", GPU)
    OLD_ARCHS = ("sm_86",)
    solve = staticmethod(solve)

    def problem(self, rule="gdn2", lengths=None, heads=None, **options):
        """Neighbouring channels decay at rates from 0 to 1 a token."""
        lengths = self.pick([83, 1, 30], cuda=[600, 1, 143]) if lengths is None else lengths
        problem = super().problem(lengths, heads, **options)
        rows, q, v = problem["g"].shape, problem["q"], problem["v"]
        rates = self.tensor([0.01, 0, 1, 0.1, 0.001] * q.shape[2], torch.float32)[: q.shape[2]]
        problem["g"] = -2 * rates * self.uniform(*rows, q.shape[2])
        if rule == "gdn2":
            problem["beta"] = self.uniform(*rows, q.shape[2]).to(q.dtype)
            problem["w"] = self.uniform(*rows, v.shape[2]).to(q.dtype)
        return problem

    def call(self, problem):
        with DirtyMemory():
            return function_for(problem)(**problem)
